"""What the wavelength selectors search with: cross-validated PLS on many subsets at once, and random searches."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.regressors.linear import pls
from milkwatch_edge.arrays import Floats, Indices, Mask

FOLDS = 5
COMPONENTS = 10
BATCH = 100  # subsets to a matrix product: more no longer fit the processor's cache
Errors = Callable[[Mask], Floats]  # scores masks [sets, bins] as [sets]
HOT, COLD = 0.02, 0.0005  # the relative rise in error that annealing accepts one time in e, first and last
ELITE = 0.05  # the share of a generation that lives on unchanged


def stretches(channels: int, count: int) -> Indices:
    """Each channel's number among `count` stretches of equal length, or fewer if the channels are."""
    return np.arange(channels) * min(count, channels) // channels


def binned(data: Dataset, bins: Indices) -> Dataset:
    """One channel for each stretch: its sum, scaled so that a longer one has no more noise."""
    _, starts, sizes = np.unique(bins, return_index=True, return_counts=True)
    return replace(data, x=np.add.reduceat(data.x, starts, axis=1) / np.sqrt(sizes), axis=data.axis[starts])


class Subsets:
    """A scorer of sets of intervals, all on the same grouped folds. `intervals` [p] gives each channel's interval."""

    def __init__(self, data: Dataset, intervals: Indices | None = None) -> None:
        self.data = data
        self.folds = folds(data, FOLDS, data.seed)
        self.intervals = np.arange(data.x.shape[1]) if intervals is None else intervals
        self.count = int(self.intervals[-1]) + 1
        self._centred = []
        for held in self.folds:
            x, y = data.x - data.x[~held].mean(axis=0), data.y - data.y[~held].mean()
            self._centred.append((x[~held], y[~held], x[held], y[held]))

    def errors(self, masks: Mask) -> Floats:
        """Each set's RMSECV [sets] at its best number of components, for masks [sets, intervals]."""
        batches = (masks[start : start + BATCH] for start in range(0, len(masks), BATCH))
        return np.concatenate([self.paths(batch).min(axis=1) for batch in batches])

    def paths(self, masks: Mask) -> Floats:
        """RMSECV [sets, COMPONENTS] with 1, 2... components. An empty set has the error of the mean."""
        channels = masks[:, self.intervals]
        used = np.flatnonzero(channels.any(axis=0))
        columns = (
            used if len(used) < 0.8 * len(self.intervals) else slice(None)
        )  # copying nearly all is slower
        channels = np.ascontiguousarray(channels[:, columns])
        squares = np.zeros((len(masks), COMPONENTS))
        for x, y, new, reference in self._centred:
            held, scores = pls(x[:, columns], y, COMPONENTS, masks=channels, new=new[:, columns])
            squares += ((np.cumsum(held * (y.T @ scores), axis=2) - reference) ** 2).sum(axis=1)
        return np.sqrt(squares / len(self.data))

    def ranked(self) -> Indices:
        """The intervals, from the one that predicts best alone to the worst."""
        return np.argsort(self.errors(np.eye(self.count, dtype=bool)), kind="stable")


def mutated(masks: Mask, rng: np.random.Generator) -> Mask:
    """Flip bins at random: on average a set loses one and gains one, so mutation does not bias its size."""
    size = masks.sum(axis=1, keepdims=True)
    alike = np.where(masks, size, masks.shape[1] - size)
    return np.asarray(masks ^ (rng.random(masks.shape) * np.maximum(alike, 2) < 1))


def anneal(errors: Errors, chains: Mask, iterations: int, rng: np.random.Generator) -> Mask:
    """The best set [bins] that any of the chains [chains, bins] visits (Kirkpatrick et al., 1983)."""
    current = errors(chains)
    best, least = chains[current.argmin()], current.min()
    for temperature in np.geomspace(HOT, COLD, iterations):
        proposals = mutated(chains, rng)
        proposed = errors(proposals)
        accepted = proposed <= current * (1 + temperature * rng.exponential(size=len(chains)))
        chains = np.where(accepted[:, None], proposals, chains)
        current = np.where(accepted, proposed, current)
        if current.min() < least:
            best, least = chains[current.argmin()], current.min()
    return np.array(best)


def evolve(errors: Errors, population: Mask, generations: int, rng: np.random.Generator) -> Floats:
    """How often each bin [bins] was in use, over all generations that descend from `population` [sets, bins].

    Each parent is the better of two drawn at random, and a child takes each bin from either parent.
    """
    size = len(population)
    uses = np.zeros(population.shape[1])
    elite = int(np.ceil(ELITE * size))
    for _ in range(generations):
        ranked = population[np.argsort(errors(population), kind="stable")]
        mothers, fathers = ranked[rng.integers(size, size=(2, 2, size - elite)).min(axis=0)]
        children = mutated(np.where(rng.random(mothers.shape) < 0.5, mothers, fathers), rng)
        population = np.vstack([ranked[:elite], children])
        uses += population.mean(axis=0)
    return uses / generations
