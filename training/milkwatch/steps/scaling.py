"""Steps that scale each channel by what the training spectra show, or make its values uniform or normal."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from pydantic import Field
from scipy.special import ndtri

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, taken
from milkwatch.part import Percentile
from milkwatch.steps.base import AffineStep, Step, divided
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

ROUNDING = 1e-10  # values closer than this share of the largest are the same
TAIL = 1e-7  # the least probability given a normal score, as in scikit-learn: 5.2 SD
MAX_EXPONENT = 50.0  # of e, in a power transform

# ONNX has no inverse normal distribution. As a function of log(-log(tail)) it is this polynomial, to 1e-10.
_SCORE = Chebyshev.interpolate(lambda s: -ndtri(np.exp(-np.exp(s))), 14, np.log(-np.log([0.5, TAIL])))
_SCORE_TERMS: list[float] = _SCORE.convert(kind=Polynomial).coef[::-1].tolist()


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


def _normal_scores(shares: Array) -> Array:
    xp = namespace(shares)
    s = xp.log(-xp.log(xp.maximum(xp.minimum(shares, 1 - shares), TAIL)))
    score = _SCORE_TERMS[0]
    for term in _SCORE_TERMS[1:]:
        score = score * s + term
    return xp.where(shares < 0.5, -score, score)


class Quantile(Step):
    """Map each value to its rank in its channel, from 0 to 1 or as a normal score, interpolating `quantiles`.

    Equal quantiles share their mean rank, so the map has no jump at which rounding could change the result.
    """

    name = "quantile"
    quantiles: Annotated[int, Field(ge=2, le=10_000)] = 100
    distribution: Literal["uniform", "normal"] = "uniform"

    def learn(self, data: Dataset) -> None:
        last = max(min(self.quantiles, len(data)) - 1, 1)
        knots = quantiles(data.x, np.linspace(0, 1, last + 1)).T
        ranks = np.arange(last + 1)
        rises = np.diff(knots) > ROUNDING * np.abs(knots).max()
        begins, ends = (np.pad(rises, ((0, 0), side), constant_values=True) for side in ((1, 0), (0, 1)))
        first = np.maximum.accumulate(np.where(begins, ranks, 0), axis=1)
        final = np.minimum.accumulate(np.where(ends, ranks, last)[:, ::-1], axis=1)[:, ::-1]
        self.knots_ = np.take_along_axis(knots, first, axis=1)
        half_ranks = np.select([first == 0, final == last], [0, 2 * last], first + final)
        self.half_ranks_ = half_ranks.astype(np.int16)

    def apply(self, x: Array) -> Array:
        xp = namespace(x)
        channels, count = self.knots_.shape
        knots, half_ranks = xp.asarray(self.knots_.ravel()), xp.asarray(self.half_ranks_.ravel())
        x = xp.minimum(xp.maximum(x, xp.asarray(self.knots_[:, 0])), xp.asarray(self.knots_[:, -1]))
        below = xp.asarray(np.arange(channels) * count)
        left = count - 1
        while half := left // 2:  # bisection, in every channel at once
            below = below + xp.astype(taken(knots, below + half) <= x, xp.int64) * half
            left -= half
        ends = below, below + 1
        start, stop = (taken(knots, end) for end in ends)
        low, high = (xp.astype(taken(half_ranks, end), xp.float64) for end in ends)
        shares = (low + (high - low) * divided(x - start, stop - start)) / float(2 * (count - 1))
        return shares if self.distribution == "uniform" else _normal_scores(shares)


def _signed_log(x: Array) -> Array:
    xp = namespace(x)
    size = xp.log(1 + xp.abs(x))
    return xp.where(x < 0, -size, size)


@dataclass(frozen=True)
class _YeoJohnson:
    """Yeo and Johnson's transform of t = sign(x) log(1 + |x|), as (exp(rate t - shift) - base) / rate.

    `rates` and `bases` are [2, channels]: for t >= 0, then t < 0. This differs from the textbook form by a factor
    and an offset for each channel, which keep its digits at the large powers that narrow channels need.
    """

    rates: Floats
    bases: Floats
    shift: Floats

    @classmethod
    def of(cls, powers: Floats, middle: Floats, span: Floats) -> Self:
        rates = np.array([powers, powers - 2])
        least = 1e-6 / span
        rates = np.where(np.abs(rates) < least, least, rates)  # the logarithm, to six digits
        own = np.where(middle < 0, rates[1], rates[0])
        shift = own * middle
        return cls(rates, np.exp(np.minimum(-shift, MAX_EXPONENT)) * (1 - rates / own), shift)

    def __call__(self, t: Array) -> Array:
        xp = namespace(t)
        negative = t < 0
        rate, base = (xp.where(negative, *map(xp.asarray, pair[::-1])) for pair in (self.rates, self.bases))
        return (xp.exp(xp.minimum(rate * t - xp.asarray(self.shift), MAX_EXPONENT)) - base) / rate


def _fit_powers(t: Floats, middle: Floats, span: Floats) -> Floats:
    """Each channel's power of greatest normal likelihood, by Newton's method within a shrinking bracket.

    It solves for `bend` = (power - 1) span, in which the loss is convex and has one scale for all channels.
    `middle` and `span` are the channels' means and ranges. scikit-learn fits one channel at a time, which makes
    a search over 100 times as slow.
    """

    def loss(bend: Floats) -> Floats:
        powers = 1 + bend / span
        curves = _YeoJohnson.of(powers, middle, span)
        return np.asarray(np.log(curves(t).var(axis=0)) / 2 + curves.shift - (powers - 1) * middle)

    found = np.zeros(len(span))
    active = np.arange(len(span))
    delta = 0.01
    spans = span
    low, high = found - MAX_EXPONENT / 2, found + MAX_EXPONENT / 2
    for _ in range(40):
        bend = found[active]
        before, here, after = (loss(bend + side) for side in (-delta, 0, delta))
        low, high = np.where(after < before, bend, low), np.where(after < before, high, bend)
        newton = bend - delta / 2 * (after - before) / np.maximum(after - 2 * here + before, 1e-30)
        found[active] = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        moving = np.abs(found[active] - bend) > 1e-3
        if not moving.any():
            break
        t, middle, span, low, high = (array[..., moving] for array in (t, middle, span, low, high))
        active = active[moving]
    return 1 + found / spans


class Power(Step):
    """The power transform of Yeo and Johnson (2000), by maximum likelihood, then each channel to mean 0 and SD 1."""

    name = "power"

    def learn(self, data: Dataset) -> None:
        t = _signed_log(data.x)
        middle, span = t.mean(axis=0), np.ptp(t, axis=0)
        varies = span > ROUNDING * max(np.abs(t).max(), 1e-3)
        self.powers_ = np.ones(len(span))
        self.powers_[varies] = _fit_powers(t[:, varies], middle[varies], span[varies])
        self.curves_ = _YeoJohnson.of(self.powers_, middle, np.where(varies, span, 1))
        curved = self.curves_(t)
        self.standard_ = Affine.scaling(divided(varies, deviations(curved)), curved.mean(axis=0))

    def apply(self, x: Array) -> Array:
        return self.standard_(self.curves_(_signed_log(x)))
