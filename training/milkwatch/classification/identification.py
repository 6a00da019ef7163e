"""A validated classifier, with the test of whether a spectrum belongs to any of its classes."""

from dataclasses import dataclass, replace

import numpy as np

from milkwatch.classification.novelty import Novelty, weighted
from milkwatch.classification.search import ChosenClassifier, Classification, Projector
from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array
from milkwatch.numerics.confusion import class_figures
from milkwatch.numerics.parallel import Progress, across_cores
from milkwatch.pipelines.views import Chain
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Classes

CALIBRATED_SAMPLES = 10  # in every class, before the probabilities may be called calibrated
MOST_CLASSES = 200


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
