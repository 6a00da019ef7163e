"""The ways in which a search can hold rows out, as masks [rows]. By default each keeps every group whole."""

from dataclasses import replace
from itertools import combinations
from math import comb
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.spatial.distance import pdist, squareform

from milkwatch.data.dataset import Dataset, codes
from milkwatch.data.folds import folds, units
from milkwatch.part import Count, Share
from milkwatch.section import Section
from milkwatch_edge.arrays import Floats, Indices, Mask


class KFold(Section):
    """`count` random folds of about equal size."""

    name: Literal["kfold"] = "kfold"
    count: int = Field(default=5, ge=2)

    def splits(self, data: Dataset) -> list[Mask]:
        return folds(data, self.count, data.seed)


class Shuffle(Section):
    """`count` independent draws, each holding out `share` of the groups."""

    name: Literal["shuffle"] = "shuffle"
    count: Count = 5
    share: Share = 0.3

    def splits(self, data: Dataset) -> list[Mask]:
        rng = np.random.default_rng(data.seed)
        unit = units(data)
        groups = int(unit.max()) + 1
        return [rng.permutation(groups)[unit] < _held_count(groups, self.share) for _ in range(self.count)]


class LeaveOut(Section):
    """Every way to hold out `size` groups, samples or replicates; or `most` random ones where there are more.

    By replicate, a sample's other scans stay in training, so the errors are too low.
    """

    name: Literal["leave_out"] = "leave_out"
    size: Count = 1
    by: Literal["group", "sample", "replicate"] = "group"
    most: Count = 500

    def splits(self, data: Dataset) -> list[Mask]:
        labels = {"group": units(data), "sample": codes(data.samples), "replicate": np.arange(len(data))}
        unit = labels[self.by]
        groups = int(unit.max()) + 1
        size = min(self.size, max(groups - 2, 1))
        if comb(groups, size) <= self.most:
            return [np.isin(unit, chosen) for chosen in combinations(range(groups), size)]
        rng = np.random.default_rng(data.seed)
        return [np.isin(unit, rng.choice(groups, size, replace=False)) for _ in range(self.most)]


class KennardStone(Section):
    """One split: the groups whose mean spectra span the set train, and the other `share` is held out."""

    name: Literal["kennard_stone"] = "kennard_stone"
    share: Share = 0.3

    def splits(self, data: Dataset) -> list[Mask]:
        means, unit = _centroids(data)
        ranks = _kennard_stone_ranks(pdist(means.x))
        return [ranks[unit] >= len(means) - _held_count(len(means), self.share)]


class SPXY(Section):
    """`count` folds that each span both the spectra and the references (Galvão et al., 2005).

    Groups go to the folds in turn, in Kennard-Stone order by the sum of the two distances, each over its largest.
    """

    name: Literal["spxy"] = "spxy"
    count: int = Field(default=3, ge=2)

    def splits(self, data: Dataset) -> list[Mask]:
        means, unit = _centroids(data)
        spectral, reference = (d / (d.max() or 1) for d in (pdist(means.x), pdist(means.y)))
        ranks = _kennard_stone_ranks(spectral + reference)
        return [ranks[unit] % self.count == fold for fold in range(min(self.count, len(means)))]


Splitter = Annotated[KFold | Shuffle | LeaveOut | KennardStone | SPXY, Field(discriminator="name")]


def _held_count(groups: int, share: float) -> int:
    return min(max(round(groups * share), 1), groups - 1)


def _centroids(data: Dataset) -> tuple[Dataset, Indices]:
    unit = units(data)
    return replace(data, samples=unit).averaged(), unit


def _kennard_stone_ranks(pairwise: Floats) -> Indices:
    """Each point's place in Kennard and Stone's (1969) order: the farthest pair, then the farthest from those."""
    distances = squareform(pairwise)
    ranks = np.empty(len(distances), dtype=np.intp)
    nearest = np.full(len(distances), np.inf)
    chosen = distances.max(axis=1).argmax()
    for rank in range(len(distances)):
        ranks[chosen] = rank
        nearest = np.minimum(nearest, distances[chosen])
        nearest[chosen] = -1
        chosen = nearest.argmax()
    return ranks
