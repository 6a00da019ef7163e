"""Corrections of each spectrum's own level and scale."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array, namespace, product, row_means, sliced
from milkwatch.part import Natural
from milkwatch.steps.base import Dividing, divided
from milkwatch.steps.filters import neighbours, polynomials, segments
from milkwatch_edge.arrays import Floats


class Absorbance(Dividing):
    """-log10 of transmittance or reflectance.

    A value under a tenth of its channel's least positive training value is raised to that, so zero stays finite.
    """

    name = "absorbance"

    def learn(self, data: Dataset) -> None:
        least = np.min(data.x, axis=0, where=data.x > 0, initial=np.inf)
        self.floor_ = np.where(np.isfinite(least), least, 1.0) / 10

    def scaled(self, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        light = xp.maximum(x, xp.asarray(self.floor_))
        return xp.log(light) * (-1 / float(np.log(10))), light  # the logarithm divides noise by `light`


class SNV(Dividing):
    """Standard normal variate: each spectrum to mean 0 and SD 1 (Barnes, Dhanoa and Lister, 1989)."""

    name = "snv"
    stateless = True

    def scaled(self, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        centred = x - row_means(x)
        sd = xp.sqrt(row_means(centred * centred))
        return divided(centred, sd), sd


class LSNV(Dividing):
    """Localised SNV (Bi and others, 2016): SNV on each segment of at most `window` points, within runs."""

    name = "lsnv"
    stateless = True
    window: Annotated[int, Field(ge=3)] = 50

    def learn(self, data: Dataset) -> None:
        sizes = np.bincount(segments(data.axis, self.window))[:, None]
        starts = np.cumsum(sizes)[:, None] - sizes
        slots = np.arange(sizes.max())
        used = slots < sizes
        self.channels_ = (starts + np.where(used, slots, 0)).ravel()
        self.shares_ = used / sizes
        self.used_ = np.flatnonzero(used)

    def scaled(self, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        shares = xp.asarray(self.shares_)
        local = xp.reshape(xp.take(x, xp.asarray(self.channels_), axis=1), (-1, *self.shares_.shape))
        local = local - sliced(local, 0, 1, 2)  # so that a flat segment is exactly 0
        local = local - xp.sum(local * shares, axis=2, keepdims=True)
        sds = xp.sqrt(xp.sum(local * local * shares, axis=2, keepdims=True))
        local = xp.reshape(divided(local, sds), (-1, self.shares_.size))
        return xp.take(local, xp.asarray(self.used_), axis=1), xp.reshape(sds, (-1, len(self.shares_)))


class RNV(Dividing):
    """Robust normal variate (Guo, Wu and Massart, 1999).

    Subtract each spectrum's `percentile`, and divide by the SD of the values up to it. If that is 0, so is the result.
    """

    name = "rnv"
    stateless = True
    percentile: Annotated[float, Field(gt=0, le=100)] = 25.0

    def scaled(self, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        last = self.n_features_in_ - 1
        position = last * self.percentile / 100
        ordered = xp.sort(x, axis=1)
        below = int(position)
        low, high = (sliced(ordered, i, i + 1) for i in (below, min(below + 1, last)))
        counted = xp.astype(x <= low, xp.float64)
        lowered = x - low
        count = xp.sum(counted, axis=1, keepdims=True)
        centred = (lowered - xp.sum(lowered * counted, axis=1, keepdims=True) / count) * counted
        variance = xp.sum(centred * centred, axis=1, keepdims=True) / count
        sd = xp.sqrt(variance)
        return (lowered - (high - low) * (position - below)) * divided(sd, variance), sd


class Normalise(Dividing):
    """Divide each spectrum by its `norm`. `area` is the trapezoid integral of its absolute value, within runs."""

    name = "normalise"
    stateless = True
    norm: Literal["l1", "l2", "max", "area"] = "l2"

    def learn(self, data: Dataset) -> None:
        first = neighbours(data.axis)
        self.widths_ = np.ones((len(data.axis), 1))
        if self.norm == "area" and first.size:
            halves = np.abs(np.diff(data.axis))[first] / 2
            self.widths_[:, 0] = np.bincount(np.r_[first, first + 1], np.r_[halves, halves], len(data.axis))

    def scaled(self, x: Array) -> tuple[Array, Array]:
        xp = namespace(x)
        if self.norm == "l2":
            size = xp.sqrt(xp.sum(x * x, axis=1, keepdims=True))
        elif self.norm == "max":
            size = xp.max(xp.abs(x), axis=1, keepdims=True)
        else:
            size = product(xp.abs(x), self.widths_)
        return divided(x, size), size


class Multiplicative(Dividing):
    """Fits a spectrum as a trend plus a multiple of a reference, subtracts the trend and divides by the multiple."""

    def set_reference(self, reference: Floats, trends: Floats) -> None:
        self.fit_ = np.linalg.pinv(np.column_stack([reference, trends])).T.astype(float)
        self.trends_ = np.vstack([np.zeros(len(trends)), trends.T])

    def scaled(self, x: Array) -> tuple[Array, Array]:
        terms = product(x, self.fit_)
        multiple = sliced(terms, 0, 1)
        corrected = (x - product(terms, self.trends_)) * divided(multiple, multiple * multiple)
        return corrected, namespace(x).abs(multiple)


class EMSC(Multiplicative):
    """Extended multiplicative scatter correction (Martens and Stark, 1991).

    The reference is the mean training spectrum, and the polynomial in the axis is of `order`.
    """

    name = "emsc"
    order: Natural = 2

    def learn(self, data: Dataset) -> None:
        self.set_reference(data.x.mean(axis=0), polynomials(data.axis, self.order))


class MSC(Multiplicative):
    """Multiplicative scatter correction (Geladi, MacDougall and Martens, 1985): EMSC with only an offset."""

    name = "msc"
    reference: Literal["mean", "median"] = "mean"

    def learn(self, data: Dataset) -> None:
        reference = data.x.mean(axis=0) if self.reference == "mean" else np.median(data.x, axis=0)
        self.set_reference(reference, polynomials(data.axis, 0))
