"""Steps that keep some channels or points and drop the rest, without looking at the references."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, FiniteFloat

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, padded, sliced, taken
from milkwatch.part import Percentile, Share
from milkwatch.steps.base import AffineStep, Step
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
    return np.asarray(((low <= axis) & (axis <= high)).any(axis=0))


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
        return np.asarray(level >= min(self.below * level.max(), level.max()))


class PeakSparse(Step):
    """Keep the points above each spectrum's `percentile`. Any other channel takes the value of the nearest kept point
    within `tolerance` on the axis, or else 0 (Atabaev et al., doi:10.21203/rs.3.rs-8310607/v1).

    Its authors state that they have applied for a patent (Uzbekistan, DT 202509952), so no default uses it.
    """

    name = "peak_sparse"
    stateless = True
    percentile: Percentile = 65.0
    tolerance: Annotated[float, Field(ge=0)] = 10.0

    def learn(self, data: Dataset) -> None:
        self.positions_ = np.abs(data.axis - data.axis[0])
        ends = np.searchsorted(self.positions_, self.positions_ + self.tolerance, side="right")
        self.reach_ = int((ends - np.arange(len(ends))).max())

    def apply(self, x: Array) -> Array:
        xp = namespace(x)
        p = len(self.positions_)
        rank = int((p - 1) * self.percentile / 100)
        counts = np.arange(1.0, p + 1)
        kept = xp.astype(x > sliced(xp.sort(x, axis=1), rank, rank + 1), xp.float64)
        # The last kept point up to each channel, counted from the start, and the first from it on, from the end.
        before, after = kept * xp.asarray(counts), kept * xp.asarray(counts[::-1].copy())
        for shift in (2**k for k in range((self.reach_ - 1).bit_length())):
            before = xp.maximum(before, sliced(padded(before, shift, 0), 0, p))
            after = xp.maximum(after, sliced(padded(after, 0, shift), shift, p + shift))
        # The spectrum is padded with a 0 at each end, at a position too far away to be within the tolerance.
        left, right = xp.astype(before, xp.int64), xp.astype(p + 1.0 - after, xp.int64)
        places = xp.asarray(np.array([-1e300, *self.positions_, 1e300]))
        here = xp.asarray(self.positions_)
        behind, ahead = here - taken(places, left), taken(places, right) - here
        values = xp.take_along_axis(padded(x, 1, 1), xp.where(behind <= ahead, left, right), axis=1)
        return values * xp.astype(xp.minimum(behind, ahead) <= self.tolerance, xp.float64)
