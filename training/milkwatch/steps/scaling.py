"""Steps that scale each channel by what the training spectra show."""

import numpy as np
from scipy.special import ndtri

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.part import Percentile
from milkwatch.steps.base import AffineStep
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError


def inverse_spread(spread: Floats) -> Floats:
    """1 / spread, and 0 for a channel that varies only by rounding."""
    varies = spread > 1e-9 * spread.max()
    return np.where(varies, 1 / np.where(varies, spread, 1), 0)


def deviations(x: Floats) -> Floats:
    """Each channel's SD: exactly 0 for a constant, whose mean may be rounded."""
    return np.asarray((x - x[0]).std(axis=0))


def quantiles(x: Floats, shares: Floats) -> Floats:
    """Each channel's quantiles [shares, channels], as np.quantile gives them but several times faster."""
    ordered = np.sort(x, axis=0)
    positions = shares * (len(x) - 1)
    low, high = ordered[np.floor(positions).astype(int)], ordered[np.ceil(positions).astype(int)]
    return np.asarray(low + (high - low) * (positions % 1)[:, None])


class Centre(AffineStep):
    """Subtract each channel's mean."""

    name = "centre"

    def affine(self, data: Dataset) -> Affine:
        return Affine.scaling(np.ones(len(data.axis)), data.x.mean(axis=0))


class Autoscale(AffineStep):
    """Scale each channel to mean 0 and SD 1. A constant channel becomes 0."""

    name = "autoscale"
    with_mean: bool = True
    with_std: bool = True

    def affine(self, data: Dataset) -> Affine:
        factors = inverse_spread(deviations(data.x)) if self.with_std else np.ones(len(data.axis))
        return Affine.scaling(factors, data.x.mean(axis=0) if self.with_mean else 0.0)

    def __str__(self) -> str:
        return self.name if self.with_mean and self.with_std else super().__str__()


class RobustScale(AffineStep):
    """Subtract each channel's median, and divide by the distance between its `low` and `high` percentiles.

    With `unit_variance`, a normal channel gets SD 1. A channel whose two percentiles are equal becomes 0.
    """

    name = "robust_scale"
    low: Percentile = 25.0
    high: Percentile = 75.0
    with_centring: bool = True
    with_scaling: bool = True
    unit_variance: bool = False

    def affine(self, data: Dataset) -> Affine:
        if not self.low < self.high:
            raise InputError(f"{self}: it needs low < high")
        shares = np.array([self.low, 50, self.high]) / 100
        low, median, high = quantiles(data.x, shares)
        factors = inverse_spread(high - low) * (np.ptp(ndtri(shares[::2])) if self.unit_variance else 1)
        factors = factors if self.with_scaling else np.ones(len(factors))
        return Affine.scaling(factors, median if self.with_centring else 0.0)


class GlobalScale(AffineStep):
    """Subtract the mean of all training values and divide by their SD, so that spectra keep their shape."""

    name = "global_scale"

    def affine(self, data: Dataset) -> Affine:
        factor = inverse_spread(deviations(data.x.reshape(-1, 1)))
        return Affine.scaling(np.repeat(factor, len(data.axis)), float(data.x.mean()))


class MinMaxScale(AffineStep):
    """Scale each channel's training values to the range 0 to 1. A constant channel becomes 0."""

    name = "minmax_scale"

    def affine(self, data: Dataset) -> Affine:
        return Affine.scaling(inverse_spread(np.ptp(data.x, axis=0)), data.x.min(axis=0))
