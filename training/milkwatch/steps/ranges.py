"""Steps that keep some channels and drop the rest, without looking at the references."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import FiniteFloat

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.part import Share
from milkwatch.steps.base import AffineStep
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.errors import InputError

Intervals = tuple[tuple[FiniteFloat, FiniteFloat], ...]


class Selection(AffineStep):
    """A step that keeps the channels that `keeps` marks."""

    def keeps(self, data: Dataset) -> Mask:
        raise NotImplementedError

    def affine(self, data: Dataset) -> Affine:
        self.kept_ = np.flatnonzero(self.keeps(data))
        if not self.kept_.size:
            raise InputError(f"{self} leaves no channel of the axis {data.axis[0]:g} to {data.axis[-1]:g}")
        self.axis_ = data.axis[self.kept_]
        return Affine.selection(len(data.axis), self.kept_)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        return super().get_feature_names_out(input_features)[self.kept_]


def _within(axis: Floats, intervals: Intervals) -> Mask:
    low, high = np.sort(np.reshape(intervals, (-1, 2))).T[:, :, None]
    inside: Mask = np.logical_or.reduce((low <= axis) & (axis <= high))
    return inside


class Ranges(Selection):
    """Keep the channels within `keep` (all, if it is empty) and not within `exclude`.

    Each range is a pair of positions on the axis, in either order, and includes both.
    """

    name = "ranges"
    stateless = True
    keep: Intervals = ()
    exclude: Intervals = ()

    def keeps(self, data: Dataset) -> Mask:
        keep = self.keep if len(self.keep) else ((-np.inf, np.inf),)
        return _within(data.axis, keep) & ~_within(data.axis, self.exclude)

    def __str__(self) -> str:
        spans = (("", self.keep), ("not ", self.exclude))
        return f"ranges({', '.join(f'{word}{a:g} to {b:g}' for word, pairs in spans for a, b in pairs)})"


class DropOpaque(Selection):
    """Drop the channels of transmittance whose median is `below` this share of the brightest channel's.

    So little light arrives there that its logarithm is mostly noise.
    """

    name = "drop_opaque"
    below: Share = 0.01

    def keeps(self, data: Dataset) -> Mask:
        level = np.median(data.x, axis=0)
        lit: Mask = level >= min(self.below * level.max(), level.max())
        return lit
