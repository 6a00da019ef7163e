"""Choosing a classifier and its steps, and calibrating its probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, model_validator
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from milkwatch.classification.classifiers import ABSENT, CLASSIFIERS, Classifier, even_weights, softmax
from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array
from milkwatch.part import Count
from milkwatch.pipelines.views import Chain, Views, describe, projected
from milkwatch.search.scoring import Scorer, Trial
from milkwatch.search.specs import template, written
from milkwatch.search.stages import Exploration, Slots
from milkwatch.steps import Bin
from milkwatch_edge.arrays import Floats, Mask

OpenClassifier = Annotated[
    Any, PlainValidator(partial(template, "classifier", CLASSIFIERS)), PlainSerializer(written)
]
Projector = Callable[[Chain, Affine, Array], Array]

GIVE_UP = 1.3  # a later classifier is given up once its error is this many times the best one's
STEPS = (
    ("none", "snv"),
    ("none", {"name": "savgol", "window": 11, "order": 2, "derivative": {"any": [1, 2]}}),
    ("none", "autoscale"),
)
DEFAULT_CLASSIFIERS = (
    "plsda",
    {
        "name": "svm",
        "C": {"any": [3.0, 100.0]},
        "gamma": {"any": [0.1, 1.0]},
        "components": {"any": [None, 12]},
    },
    "forest",
)


@dataclass(frozen=True, eq=False)
class ChosenClassifier:
    """A fitted classifier. Its logits are multiplied by `sharpness`: 1 / temperature in Guo et al. (2017).

    `tried` lists every pipeline that ran to the end, with its held-out log loss once calibrated.
    """

    steps: Chain
    classifier: Classifier
    sharpness: float
    tried: list[tuple[str, float]]

    def probabilities(self, x: Array, projector: Projector = projected) -> Array:
        scores = projector(self.steps, self.classifier.projection_, x)
        return softmax(self.classifier.head(scores) * self.sharpness)

    def __str__(self) -> str:
        return f"{describe(self.steps)} > {self.classifier}"


class Classification(Exploration):
    """A recipe's search for a classifier.

    The first of `classifiers` explores the steps. The others are then tried on the `finalists` best chains.
    A spectrum whose likeliest class is under `threshold` is unknown. One of over `most_channels` is binned first.
    """

    steps: Slots = Field(default=STEPS, validate_default=True)
    classifiers: tuple[OpenClassifier, ...] = Field(
        default=DEFAULT_CLASSIFIERS, min_length=1, validate_default=True
    )
    finalists: Count = 1
    threshold: float = Field(default=0.6, ge=0, lt=1)
    most_channels: Count = 1536

    @model_validator(mode="after")
    def _has_no_selector(self) -> Self:
        selectors = [step.kind.name for slot in self.steps for step in slot if step and step.kind.supervised]
        if selectors:
            raise ValueError(f"{selectors[0]} selects channels for a numeric target, not for classes")
        return self

    def run(self, data: Dataset) -> ChosenClassifier:
        """Choose steps and a classifier for one-hot `data.y` [n, classes], and fit them to all rows."""
        splits = self.split.splits(data)
        width = ceil(len(data.axis) / self.most_channels)
        score = Scorer(data, splits, self.give_up)
        first, *others = self.classifiers
        self.explore(score, (Bin(width),) if width > 1 else (), first, data.seed)
        truth = np.vstack([data.y[held] for held in splits])
        learnable = np.concatenate([data.y[held] @ data.y[~held].any(axis=0) > 0 for held in splits])
        leaders = sorted(score.finished(), key=lambda trial: _calibrated(trial, truth, learnable)[0])
        score.give_up = self.give_up or GIVE_UP
        chains = list({describe(trial.steps): trial.steps for trial in leaders}.values())
        stepless = self.model_copy(update={"steps": (), "lengths": ()})
        for steps in chains[: self.finalists]:
            for classifier in others:
                stepless.explore(score, steps, classifier, data.seed)
        trials = score.finished()
        losses, sharpnesses = zip(*(_calibrated(trial, truth, learnable) for trial in trials), strict=True)
        best = int(np.argmin(np.round(losses, 3)))  # among the perfect, the one with the least Brier score
        view = Views(data)(trials[best].steps)
        tried = [(str(trial), loss) for trial, loss in zip(trials, losses, strict=True)]
        return ChosenClassifier(view.steps, trials[best].model.fitted(view.data), sharpnesses[best], tried)

    def pinned(self, chosen: ChosenClassifier) -> Classification:
        """This section with nothing left to choose."""
        pins = {"steps": [[step] for step in chosen.steps], "classifiers": [chosen.classifier], "lengths": ()}
        return Classification.model_validate(self.model_dump() | pins | {"most_channels": 10**9})


def _calibrated(trial: Trial, truth: Floats, learnable: Mask) -> tuple[float, float]:
    """The held-out log loss with classes weighted evenly, at the sharpness that makes it least; and that sharpness.

    Only `learnable` rows count: those whose class was in their split's training rows.
    As in Platt's method, the truth is softened by one row in all, so that a small set cannot give probabilities of 1.
    """
    assert trial.residuals is not None
    logits = np.log(np.maximum(trial.residuals.reshape(truth.shape) + truth, np.exp(ABSENT)))
    weights = even_weights(truth.argmax(axis=1)) * learnable
    if not weights.any():
        return 0.0, 1.0
    runner_up = np.eye(truth.shape[1])[np.where(truth > 0, -np.inf, logits).argmax(axis=1)]
    wanted = truth + (runner_up - truth) / (np.count_nonzero(weights) + 2)

    def loss(log_sharpness: float, wanted: Floats = wanted) -> float:
        log_probabilities = log_softmax(logits * np.exp(log_sharpness), axis=1)
        return -float(np.average((wanted * log_probabilities).sum(axis=1), weights=weights))

    best = minimize_scalar(loss, bounds=(-3, 3), method="bounded").x
    return loss(best, truth), float(np.exp(best))
