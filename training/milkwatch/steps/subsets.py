"""Scoring many subsets of the channels at once, by cross-validated PLS: what the wavelength selectors search with."""

from dataclasses import replace

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.regressors.linear import pls
from milkwatch_edge.arrays import Floats, Indices, Mask

FOLDS = 5
COMPONENTS = 10
BATCH = 100  # subsets to a matrix product: more no longer fit the processor's cache


def stretches(channels: int, count: int) -> Indices:
    """Each channel's number among `count` stretches of equal length, or fewer if the channels are."""
    return np.arange(channels) * min(count, channels) // channels


def binned(data: Dataset, bins: Indices) -> Dataset:
    """One channel for each stretch: its sum, scaled so that a longer one has no more noise."""
    _, starts, sizes = np.unique(bins, return_index=True, return_counts=True)
    return replace(data, x=np.add.reduceat(data.x, starts, axis=1) / np.sqrt(sizes), axis=data.axis[starts])


class Subsets:
    """Scores sets of `parts` [p], which numbers each channel's interval. Every set gets the same grouped folds."""

    def __init__(self, data: Dataset, parts: Indices | None = None) -> None:
        self.data, self.folds = data, folds(data, FOLDS, data.seed)
        self.parts = np.arange(data.x.shape[1]) if parts is None else parts
        self.count = int(self.parts[-1]) + 1
        self._centred = []
        for held in self.folds:
            x, y = data.x - data.x[~held].mean(axis=0), data.y - data.y[~held].mean()
            self._centred.append((x[~held], y[~held], x[held], y[held]))

    def errors(self, masks: Mask) -> Floats:
        """Each set's RMSECV [sets] at its best number of components, for masks [sets, parts]."""
        return np.concatenate(
            [self.paths(masks[i : i + BATCH]).min(axis=1) for i in range(0, len(masks), BATCH)]
        )

    def paths(self, masks: Mask) -> Floats:
        """RMSECV [sets, COMPONENTS] with 1, 2... components. An empty set has the error of the mean."""
        channels = masks[:, self.parts]
        used = np.flatnonzero(channels.any(axis=0))
        columns = used if len(used) < 0.8 * len(self.parts) else slice(None)  # a copy must earn its time
        channels, squares = np.ascontiguousarray(channels[:, columns]), np.zeros((len(masks), COMPONENTS))
        for x, y, new, reference in self._centred:
            held, scores = pls(x[:, columns], y, COMPONENTS, channels, new[:, columns])
            squares += ((np.cumsum(held * (y.T @ scores), axis=2) - reference) ** 2).sum(axis=1)
        return np.sqrt(squares / len(self.data))

    def ranked(self) -> Indices:
        """The parts, from the one that predicts best alone to the worst."""
        return np.argsort(self.errors(np.eye(self.count, dtype=bool)), kind="stable")
