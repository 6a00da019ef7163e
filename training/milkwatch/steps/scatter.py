"""Corrections of each spectrum's own level and scale."""

import numpy as np

from milkwatch.affine import Affine
from milkwatch.arrays import Array, namespace
from milkwatch.dataset import Dataset
from milkwatch.part import Natural, parameters
from milkwatch.steps.base import TINY, Step, divided
from milkwatch.steps.filters import polynomials


@parameters
class Absorbance(Step):
    """-log10 of transmittance or reflectance.

    A value under a tenth of its channel's least positive training value is raised to that, so zero stays finite.
    """

    name = "absorbance"

    def learn(self, data: Dataset) -> None:
        least = np.min(data.x, axis=0, where=data.x > 0, initial=np.inf)
        self.floor_ = np.where(np.isfinite(least), least, 1.0) / 10

    def apply(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.log(xp.maximum(x, xp.asarray(self.floor_))) * (-1 / float(np.log(10)))


@parameters
class SNV(Step):
    """Standard normal variate: each spectrum to mean 0 and SD 1 (Barnes, Dhanoa and Lister, 1989)."""

    name = "snv"
    stateless = True

    def apply(self, x: Array) -> Array:
        xp = namespace(x)
        centred = x - xp.mean(x, axis=1, keepdims=True)
        return divided(centred, xp.sqrt(xp.mean(centred * centred, axis=1, keepdims=True)))


@parameters
class EMSC(Step):
    """Extended multiplicative scatter correction (Martens and Stark, 1991).

    Each spectrum is fitted as a multiple of the mean training spectrum plus a polynomial of `order` in the axis.
    The polynomial is subtracted, and the rest divided by the multiple.
    """

    name = "emsc"
    order: Natural = 2

    def learn(self, data: Dataset) -> None:
        trends = polynomials(data.axis, self.order)
        self.fit_ = Affine.dense(np.linalg.pinv(np.column_stack([data.x.mean(axis=0), trends])).T)
        self.trends_ = Affine.dense(np.vstack([np.zeros(len(trends)), trends.T]))

    def apply(self, x: Array) -> Array:
        terms = self.fit_(x)
        multiple = terms[:, :1]
        return (x - self.trends_(terms)) * (multiple / (multiple * multiple + TINY))


@parameters
class MSC(Step):
    """Multiplicative scatter correction (Geladi, MacDougall and Martens, 1985): EMSC with only an offset."""

    name = "msc"

    def learn(self, data: Dataset) -> None:
        self.emsc_ = EMSC(order=0).fitted(data)

    def apply(self, x: Array) -> Array:
        return self.emsc_.apply(x)
