"""The data that a calibration is fitted to: spectra and references as numbers, with samples and groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.axis import checked
from milkwatch_edge.errors import InputError


def codes(labels: ArrayLike) -> Indices:
    """Labels [n] or rows of labels [n, k] as 0, 1, 2..., in the labels' own order."""
    values = np.asarray(labels)
    values = values.astype(str) if values.dtype == object else values
    return np.unique(values, axis=0 if values.ndim > 1 else None, return_inverse=True)[1].reshape(len(values))


@dataclass(frozen=True, eq=False)
class Membership:
    """A class column: each row's place in `labels`, or -1 where it is blank."""

    name: str
    labels: tuple[str, ...]
    numbers: Indices


@dataclass(frozen=True, eq=False)
class Dataset:
    """Spectra `x` [n, channels] on `axis`, and references `y` [n, targets] with NaN for "not measured".

    Rows with the same number in `samples` are replicates. Rows with the same number in `groups` stay on one side
    of every split, and a sample lies within one group.
    """

    axis: Floats
    x: Floats
    y: Floats
    samples: Indices
    groups: Indices
    targets: tuple[str, ...]
    classes: Membership | None = None
    seed: int = 0  # for whatever is random in a part or a search

    @classmethod
    def of(
        cls,
        x: Floats,
        y: ArrayLike | None = None,
        axis: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """A data set from scikit-learn's arguments. Rows of one group with the same references count as replicates."""
        n, p = x.shape
        positions = np.arange(p, dtype=np.float64) if axis is None else checked(axis)
        references = np.empty((n, 0)) if y is None else np.asarray(y, dtype=np.float64).reshape(n, -1)
        together = np.arange(n) if groups is None else codes(groups)
        if len(positions) != p:
            raise InputError(f"the axis has {len(positions)} points, and the spectra have {p}")
        if len(together) != n:
            raise InputError(f"there are {len(together)} group labels for {n} spectra")
        samples = codes(np.column_stack([together, np.nan_to_num(references, nan=np.inf)]))
        names = tuple(f"y{j}" for j in range(references.shape[1]))
        return cls(positions, x, references, samples=samples, groups=together, targets=names)

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Indices | Mask) -> Self:
        classes = self.classes and replace(self.classes, numbers=self.classes.numbers[rows])
        arrays = {name: getattr(self, name)[rows] for name in ("x", "y", "samples", "groups")}
        return replace(self, classes=classes, **arrays)

    def only(self, targets: Sequence[int]) -> Self:
        return replace(self, y=self.y[:, list(targets)], targets=tuple(self.targets[j] for j in targets))

    def measured(self, targets: Sequence[int]) -> Self:
        """Only these targets, and only the rows that have all of them."""
        narrowed = self.only(targets)
        known = np.all(~np.isnan(narrowed.y), axis=1)
        return narrowed if known.all() else narrowed.take(known)

    def at_most(self, rows: int) -> Self:
        """No more than this many rows, evenly spaced."""
        return self if len(self) <= rows else self.take(np.arange(rows) * len(self) // rows)

    def strata(self) -> Mask:
        """A mask [n, strata] of the rows that have each target, then of the rows in each class."""
        members = [self.classes.numbers == k for k in range(len(self.classes.labels))] if self.classes else []
        return np.column_stack([~np.isnan(self.y), *members])

    def sample_counts(self) -> list[int]:
        """How many samples have a reference, for each target."""
        return [len(np.unique(self.samples[~np.isnan(y)])) for y in self.y.T]

    def shares(self) -> Floats:
        """Each row's weight [n], such that a sample counts once however often it was scanned."""
        return 1 / np.bincount(self.samples)[self.samples]

    def averaged(self) -> Self:
        """The data with one row for each sample: the mean of its replicates."""
        _, first, sample, counts = np.unique(
            self.samples, return_index=True, return_inverse=True, return_counts=True
        )
        if len(first) == len(self):
            return self
        mean: Any = sparse.csr_array((1 / counts[sample], (sample, np.arange(len(self)))))
        known = mean @ ~np.isnan(self.y)
        y = mean @ np.nan_to_num(self.y) / np.where(known > 0, known, np.nan)
        return replace(self.take(first), x=mean @ self.x, y=y)
