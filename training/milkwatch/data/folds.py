"""Cross-validation folds that keep replicates and groups together."""

import hashlib
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from milkwatch.data.dataset import Dataset, codes
from milkwatch_edge.arrays import Floats, Indices, Mask

NEIGHBOUR_CHANNELS = 128  # enough of a spectrum to find its nearest neighbour
MOST_SCANS = 10  # more rows than this with the same references are not, for that alone, one sample
REPLICATED = 0.7  # repeats that leave fewer than this share of the samples were planned
BEYOND_CHANCE = 4  # times as many equal references as their rounding explains


def joined(*labellings: Indices) -> Indices:
    """Labels under which two rows match if any chain of the given labellings links them."""
    n = len(labellings[0])
    firsts = [np.unique(labels, return_index=True)[1][codes(labels)] for labels in labellings]
    return _components(n, np.tile(np.arange(n), len(firsts)), np.concatenate(firsts))


def _components(n: int, starts: Indices, ends: Indices) -> Indices:
    graph = sparse.csr_array((np.ones(len(starts)), (starts, ends)), shape=(n, n))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)


def with_duplicates_joined(data: Dataset) -> Dataset:
    """Treat repeats that the labels do not declare as replicates: split across folds, they hide error.

    A row repeats another if their spectra are identical. Equal references are enough where rounding cannot
    explain them, and otherwise count only between nearest spectra. A level that much of the set has, such as 0,
    says nothing.
    """
    identical = codes([hashlib.sha256(row.tobytes()).hexdigest() for row in data.x])
    # Equal references may be chance, so they must not merge whole days or groups.
    has_groups = len(np.unique(data.groups)) < len(np.unique(data.samples))
    groups = data.groups if has_groups else np.zeros_like(data.groups)
    references = codes(np.column_stack([np.nan_to_num(data.y, nan=np.inf), groups]))
    ties = np.where(np.isnan(data.y).all(axis=1), 0, np.bincount(references)[references] - 1)
    rows = np.flatnonzero((ties > 0) & (ties < max(MOST_SCANS, len(data) / 4)))
    nearest = _nearest(data.x, rows)
    same = references[nearest] == references[rows]
    labellings = [data.samples, identical, _components(len(data), rows[same], nearest[same])]
    few = ties < MOST_SCANS
    undeclared = np.maximum(ties - (np.bincount(data.samples)[data.samples] - 1), 0)
    if undeclared[few].sum() > BEYOND_CHANCE * _chance_ties(data.y)[few].sum():
        labellings.append(np.where(few & (ties > 0), references, len(data) + np.arange(len(data))))
    repeats = joined(*labellings)
    samples = joined(data.samples, identical)
    # Averaging two different samples loses more than holding them out together, so it needs a clear pattern.
    if repeats.max() < REPLICATED * samples.max():
        samples = repeats
    return replace(data, samples=samples, groups=joined(data.groups, repeats))


def _chance_ties(y: Floats) -> Floats:
    """How many other rows would match each one [n] by chance: for normal references, rounded as these are."""
    chance = np.ones(len(y))
    for column in y.T:
        known = ~np.isnan(column)
        if len(levels := np.unique(column[known])) > 1:
            chance[known] *= min(1, np.diff(levels).min() / (2 * np.sqrt(np.pi) * column[known].std()))
    return np.where(np.isnan(y).all(axis=1), 0, len(y) * chance)


def _nearest(x: Floats, rows: Indices) -> Indices:
    """The nearest other row to each of `rows`, ignoring a difference of level."""
    z = x[:, :: -(-x.shape[1] // NEIGHBOUR_CHANNELS)]
    z = z - z.mean(axis=0)
    if z.shape[1] > 8:
        z = z - z.mean(axis=1, keepdims=True)
    squares = (z * z).sum(axis=1)
    nearest = []
    for chunk in np.array_split(rows, len(rows) // 500 + 1):
        distances = squares - 2 * z[chunk] @ z.T
        distances[np.arange(len(chunk)), chunk] = np.inf
        nearest.append(distances.argmin(axis=1))
    return np.concatenate(nearest)


def units(data: Dataset) -> Indices:
    """Labels [n] of what is held out whole: the groups, or with under three of those the samples, or else the rows."""
    for labels in (data.groups, data.samples):
        if len(np.unique(labels)) >= 3:
            return codes(labels)
    return np.arange(len(data))


def folds(data: Dataset, count: int, seed: int = 0) -> list[Mask]:
    """Up to `count` sets of held-out rows, about equal in size, with every target's references spread over them."""
    unit = units(data)
    known = np.column_stack([data.strata(), np.ones(len(data))])
    counts = np.array([np.bincount(unit, column) for column in known.T]).T
    loads = counts / np.maximum(counts.sum(axis=0), 1)
    order = np.random.default_rng(seed).permutation(len(loads))
    order = order[np.argsort(-loads.max(axis=1)[order], kind="stable")]
    filled = np.zeros((min(count, len(loads)), loads.shape[1]))
    fold = np.empty(len(loads), dtype=np.intp)
    for u in order:
        fold[u] = np.argmin(filled @ loads[u])
        filled[fold[u]] += loads[u]
    return [fold[unit] == k for k in range(len(filled))]
