"""The peak-sparse form of a spectrum."""

from typing import Annotated

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array, namespace, padded, part, taken
from milkwatch.part import Percentile
from milkwatch.steps.base import Step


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
        xp, p = namespace(x), len(self.positions_)
        rank, counts = int((p - 1) * self.percentile / 100), np.arange(1.0, p + 1)
        kept = xp.astype(x > part(xp.sort(x, axis=1), rank, rank + 1), xp.float64)
        # The last kept point up to each channel, counted from the start, and the first from it on, from the end.
        before, after = kept * xp.asarray(counts), kept * xp.asarray(counts[::-1].copy())
        for shift in (2**k for k in range((self.reach_ - 1).bit_length())):
            before = xp.maximum(before, part(padded(before, shift, 0), 0, p))
            after = xp.maximum(after, part(padded(after, 0, shift), shift, p + shift))
        # In a spectrum with a 0 at each end, which lies infinitely far from everything.
        left, right = xp.astype(before, xp.int64), xp.astype(p + 1.0 - after, xp.int64)
        places, here = xp.asarray(np.array([-1e300, *self.positions_, 1e300])), xp.asarray(self.positions_)
        behind, ahead = here - taken(places, left), taken(places, right) - here
        values = xp.take_along_axis(padded(x, 1, 1), xp.where(behind <= ahead, left, right), axis=1)
        return values * xp.astype(xp.minimum(behind, ahead) <= self.tolerance, xp.float64)
