"""How far a spectrum is from each class. A classifier alone would force any spectrum into some class."""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.monitor.limits import limit
from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch.numerics.gram import Principal
from milkwatch.pipelines.views import Chain, Views, through
from milkwatch.steps import SNV, Bin, SavitzkyGolay
from milkwatch_edge.arrays import Floats, Indices, Mask

CHANNELS = 500
COMPONENTS = 8
OWN_LIMIT = 10  # samples: a class with fewer shares one limit with the other small classes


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
