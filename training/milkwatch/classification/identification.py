"""A validated classifier, and how far a spectrum is from each class: a classifier alone would force it into one."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from milkwatch.classification.search import ChosenClassifier, Classification, Projector
from milkwatch.data.dataset import Dataset
from milkwatch.monitor.limits import limit
from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch.numerics.confusion import class_figures
from milkwatch.numerics.gram import Principal
from milkwatch.numerics.parallel import Progress, across_cores
from milkwatch.pipelines.views import Chain, Views, through
from milkwatch.steps import SNV, Bin, SavitzkyGolay
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Classes

CHANNELS = 500
COMPONENTS = 8
OWN_LIMIT = 10  # samples: a class with fewer shares one limit with the other small classes
CALIBRATED_SAMPLES = 10  # in every class, before the probabilities may be called calibrated
MOST_CLASSES = 200


@dataclass(frozen=True, eq=False)
class ClassModels:
    """For each class, its mean and a few principal components, as in SIMCA (Wold, 1976).

    `directions` [p, k] holds them all side by side, and `members` [k, classes] says whose each is.
    """

    means: Floats
    directions: Floats
    members: Floats

    @classmethod
    def of(cls, z: Floats, labels: Indices, samples: Indices, count: int) -> Self:
        means = np.zeros((count, z.shape[1]))
        directions = []
        for label in range(count):
            rows = labels == label
            components = min(COMPONENTS, len(np.unique(samples[rows])) // 4, z.shape[1] // 4)
            means[label] = z[rows].mean(axis=0) if rows.any() else 0
            loadings = Principal(z[rows], components).loadings() if components else np.zeros((z.shape[1], 1))
            directions.append(loadings)
        owners = np.repeat(np.arange(count), [d.shape[1] for d in directions])
        return cls(means, np.hstack(directions), np.eye(count)[owners])

    def distances(self, z: Array) -> Array:
        """The mean squared residual [N, classes] that each class's components leave."""
        xp = namespace(z)
        centre = self.means.mean(axis=0)
        z, means = z - xp.asarray(centre), self.means - centre
        mean_scores = (self.members @ means * self.directions.T).sum(axis=1)
        scores = product(z, self.directions) - xp.asarray(mean_scores)
        own_squares = xp.sum(z * z, axis=1, keepdims=True)
        squares = own_squares - product(z, 2 * means.T) + xp.asarray((means**2).sum(axis=1))
        return xp.maximum((squares - product(scores * scores, self.members)) / len(centre), 1e-10)


@dataclass(frozen=True, eq=False)
class Novelty:
    """Distances from the classes, after steps that remove concentration and baseline, over their `limits`."""

    steps: Chain
    models: ClassModels
    limits: Floats
    held_out: Floats  # [rows, classes], over the limits

    @classmethod
    def of(cls, data: Dataset, splits: list[Mask], confidence: float) -> Self:
        view = Views(data)((Bin(ceil(len(data.axis) / CHANNELS)), SavitzkyGolay(7, 2, 1), SNV()))
        labels = data.y.argmax(axis=1)
        count = data.y.shape[1]
        z = view.data.x
        distances = np.empty(data.y.shape)
        judged = np.zeros(len(data), dtype=bool)
        for held in splits:
            models = ClassModels.of(z[~held], labels[~held], data.samples[~held], count)
            distances[held] = models.distances(z[held])
            judged[held] = np.isin(labels[held], labels[~held])
        models = ClassModels.of(z, labels, data.samples, count)
        own = distances[np.arange(len(data)), labels]
        between = models.distances(z)
        limits = np.empty(count)
        for label in range(count):
            rows = judged & (labels == label)
            if len(np.unique(data.samples[rows])) < OWN_LIMIT:
                rows = judged
            # A few samples give a limit so wide that nothing is beyond it. If the other classes are well
            # separated from this one, their distance caps the limit.
            others = np.quantile(between[labels != label, label], 0.25)
            if rows.any():
                usual = np.quantile(own[rows], 0.75)
                bound = limit(own[rows], len(np.unique(data.samples[rows])), confidence)
                limits[label] = min(bound, max(others / 2, 2 * usual)) if others > 2 * usual else bound
            else:
                limits[label] = others / 2
        return cls(view.steps, models, limits, distances / limits)

    def __call__(self, x: Array, probabilities: Array) -> Array:
        """The novelty [N], which is over 1 for a spectrum beyond the limit of the classes that it is likely to be."""
        distances = self.models.distances(through(self.steps, x))
        return weighted(distances / namespace(x).asarray(self.limits), probabilities)


def weighted(ratios: Array, probabilities: Array) -> Array:
    """The harmonic mean of ratios [N, classes], weighted by the probabilities."""
    return 1.0 / namespace(ratios).sum(probabilities / ratios, axis=1)


@dataclass(frozen=True, eq=False)
class Identification:
    """A classifier and its validation: true classes [rows], and held-out probabilities [rows, classes]."""

    chosen: ChosenClassifier
    novelty: Novelty
    truth: Indices
    held_out: Floats
    classes: Classes

    @property
    def steps(self) -> Chain:
        return self.chosen.steps

    @property
    def tried(self) -> list[tuple[str, float]]:
        return self.chosen.tried

    def outputs(self, x: Array, projector: Projector) -> dict[str, Array]:
        probabilities = self.chosen.probabilities(x, projector)
        return {"probabilities": probabilities, "novelty": self.novelty(x, probabilities)}


def one_hot(data: Dataset) -> Dataset:
    """The rows that have a class, with that as their references."""
    assert data.classes
    known = data.take(data.classes.numbers >= 0)
    assert known.classes
    return replace(
        known, y=np.eye(len(known.classes.labels))[known.classes.numbers], targets=known.classes.labels
    )


def identify(
    given: Dataset, settings: Classification, splits: list[Mask], confidence: float, progress: Progress | None
) -> Identification:
    """Choose a classifier on all rows, and validate that choice by repeating it without each split's rows."""
    assert given.classes
    name, labels = given.classes.name, given.classes.labels
    known = given.classes.numbers >= 0
    data = one_hot(given)
    truth = given.classes.numbers[known]
    samples = [len(np.unique(data.samples[truth == label])) for label in range(len(labels))]
    if not 2 <= len(labels) <= MOST_CLASSES or sum(samples) < max(8, 1.5 * len(labels)):
        raise InputError(
            f"{name!r} has {len(labels)} classes in {sum(samples)} samples; it needs 2 to {MOST_CLASSES} classes, "
            "at least 8 samples, and more than one sample in most classes"
        )
    splits = [held[known] for held in splits if held[known].any()]
    tasks = [(settings, data, held) for held in (np.zeros(len(data), dtype=bool), *splits)]
    chosen, *trials = across_cores(
        "Choosing a classifier, search", _search, tasks, threads=False, progress=progress
    )
    held_out: Floats = np.empty(data.y.shape)
    for held, trial in zip(splits, trials, strict=True):
        held_out[held] = trial.probabilities(data.x[held])
    novelty = Novelty.of(data, splits, confidence)
    figures = class_figures(truth, held_out.argmax(axis=1), len(labels))
    unknown = (held_out.max(axis=1) < settings.threshold) | (weighted(novelty.held_out, held_out) > 1)
    classes = Classes(
        name=name,
        labels=labels,
        threshold=settings.threshold,
        calibrated=min(samples) >= CALIBRATED_SAMPLES,
        unknown=unknown.mean(),
        method=str(chosen),
        **vars(figures),
    )
    return Identification(chosen, novelty, truth=truth, held_out=held_out, classes=classes)


def _search(settings: Classification, data: Dataset, held: Mask) -> ChosenClassifier:
    return settings.run(data.take(~held))
