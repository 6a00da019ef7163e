"""Steps that choose wavelengths for one target, from the rows that they are fitted on and no others."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from math import ceil, comb
from typing import Annotated

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.part import Count, Fraction, Share
from milkwatch.regressors.base import Standardised
from milkwatch.regressors.linear import PLS, pls
from milkwatch.regressors.trees import tick_scaling
from milkwatch.steps.channels import Selection
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.errors import InputError

INTERVALS = 20
MOST_COMBINATIONS = 30_000
CHAINS = 8
# A bin's chance to be in a first set: in the best quarter of the intervals, or not.
FAVOURED, OTHERS = 0.3, 0.05

Intervals = Annotated[int, Field(ge=1, le=200)]
FOLDS = 5
COMPONENTS = 10
BATCH = 100  # subsets to a matrix product: more no longer fit the processor's cache
Errors = Callable[[Mask], Floats]  # scores masks [sets, bins] as [sets]
HOT, COLD = 0.02, 0.0005  # the relative rise in error that annealing accepts one time in e, first and last
ELITE = 0.05  # the share of a generation that lives on unchanged


class Selector(Selection):
    """A selection that uses the references of one target. If `choose` marks no channel, all are kept."""

    supervised = True

    def choose(self, data: Dataset) -> Mask:
        raise NotImplementedError

    def keeps(self, data: Dataset) -> Mask:
        if data.y.shape[1] != 1:
            raise InputError(f"{self.name} needs the references of one target, and has {data.y.shape[1]}")
        data = data.measured([0])
        if len(data) < 3:
            count = f"{len(data)} sample(s)"
            raise InputError(f"{self.name} needs at least 3 samples with a reference, and has {count}")
        chosen = self.choose(data)
        return chosen if chosen.any() else ~chosen


class IntervalPLS(Selector):
    """Keep the `best` of equal `intervals`, each scored alone (Nørgaard et al., 2000)."""

    name = "ipls"
    intervals: Intervals = INTERVALS
    best: Count = 5

    def choose(self, data: Dataset) -> Mask:
        subsets = Subsets(data, stretches(len(data.axis), self.intervals))
        return np.isin(subsets.intervals, subsets.ranked()[: self.best])


class BackwardIntervalPLS(Selector):
    """Drop the least useful interval repeatedly, and keep the best set seen (Leardi and Nørgaard, 2004)."""

    name = "bipls"
    intervals: Intervals = INTERVALS

    def choose(self, data: Dataset) -> Mask:
        subsets = Subsets(data, stretches(len(data.axis), self.intervals))
        best = kept = np.ones(subsets.count, dtype=bool)
        least = subsets.errors(kept[None])[0]
        while kept.sum() > 1:
            candidates = kept & ~np.eye(subsets.count, dtype=bool)[kept]
            errors = subsets.errors(candidates)
            kept = candidates[errors.argmin()]
            if errors.min() <= least:
                best, least = kept, errors.min()
        return best[subsets.intervals]


class SynergyIntervalPLS(Selector):
    """Keep the best of all combinations of `size` intervals (Nørgaard et al., 2000)."""

    name = "sipls"
    intervals: Intervals = INTERVALS
    size: Count = 2

    def choose(self, data: Dataset) -> Mask:
        subsets = Subsets(data, stretches(len(data.axis), self.intervals))
        size = min(self.size, subsets.count)
        if (total := comb(subsets.count, size)) > MOST_COMBINATIONS:
            raise InputError(
                f"{self} would score {total:,} combinations, and the limit is {MOST_COMBINATIONS:,}; "
                "lower `intervals` or `size`, or use bipls"
            )
        members = np.array(list(combinations(range(subsets.count), size)))
        candidates = np.zeros((total, subsets.count), dtype=bool)
        np.put_along_axis(candidates, members, True, axis=1)
        return np.isin(subsets.intervals, members[subsets.errors(candidates).argmin()])


class PLSRanking(Selector):
    """Keep the `share` of the channels with the largest coefficients in a cross-validated PLS on all of them."""

    name = "pls_ranking"
    share: Fraction = 0.25

    def choose(self, data: Dataset) -> Mask:
        kept = np.ones(len(data.axis), dtype=bool)
        components = int(Subsets(data).paths(kept[None]).argmin()) + 1
        sizes = np.abs(PLS().coefficients(data, components)[0, :, -1])
        kept[np.argsort(-sizes, kind="stable")[ceil(self.share * len(kept)) :]] = False
        return kept


class Annealing(Selector):
    """Simulated annealing over `bins` equal stretches: several chains from random sets, each of `iterations` moves."""

    name = "annealing"
    bins: Count = 100
    iterations: Count = 300

    def choose(self, data: Dataset) -> Mask:
        bins = stretches(len(data.axis), self.bins)
        rng = np.random.default_rng(data.seed)
        subsets = Subsets(binned(data, bins))
        chains = rng.random((CHAINS, subsets.count)) < FAVOURED
        return anneal(subsets.errors, chains, self.iterations, rng)[bins]


class Genetic(Selector):
    """A genetic algorithm over `bins` equal stretches, which starts mostly from the best of 20 intervals.

    `frequencies_` [channels] is the share of all sets, over all `runs`, that used each channel. It keeps as many of
    the most frequent bins as cross-validate best (Leardi and Lupiáñez González, 1998).
    """

    name = "genetic"
    bins: Count = 604
    generations: Count = 100
    population: Annotated[int, Field(ge=2)] = 200
    runs: Count = 1

    def choose(self, data: Dataset) -> Mask:
        bins = stretches(len(data.axis), self.bins)
        rng = np.random.default_rng(data.seed)
        data = binned(data, bins)
        subsets = Subsets(data)
        chance = np.where(IntervalPLS().choose(data), FAVOURED, OTHERS)
        starts = (rng.random((self.population, subsets.count)) < chance for _ in range(self.runs))
        frequencies = np.mean([evolve(subsets.errors, s, self.generations, rng) for s in starts], axis=0)
        self.frequencies_ = frequencies[bins]
        candidates = frequencies >= np.unique(frequencies)[::-1, None]
        return np.asarray(candidates[subsets.errors(candidates).argmin(), bins])


class ForestImportance(Selector):
    """Keep the channels whose importance in a random forest is significant at `level` (Altmann et al., 2010).

    The null comes from forests grown on `permutations` shuffles of the samples' references. It is pooled over the
    channels, so ten forests give thousands of values. `p_values_` is [channels].
    """

    name = "forest_importance"
    trees: Count = 100
    permutations: Count = 10
    level: Share = 0.05

    def choose(self, data: Dataset) -> Mask:
        from sklearn.ensemble import RandomForestRegressor

        data = data.averaged()  # a sample's scans must be shuffled together
        rng = np.random.default_rng(data.seed)
        ticks = np.rint(tick_scaling(data.x)(data.x))
        y = Standardised.of(data).y
        forest = RandomForestRegressor(self.trees, max_features="sqrt", min_samples_split=6)
        real, *shuffled = (
            forest.set_params(random_state=rng.integers(2**32)).fit(ticks, references).feature_importances_
            for references in (y, *(rng.permutation(y) for _ in range(self.permutations)))
        )
        null = np.sort(np.concatenate(shuffled))
        self.p_values_ = (1 + len(null) - np.searchsorted(null, real)) / (1 + len(null))
        return np.asarray(self.p_values_ < self.level)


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
        # Copying nearly all columns is slower than using them all.
        columns = used if len(used) < 0.8 * len(self.intervals) else slice(None)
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
