"""Fitting scikit-learn's regressors on data without units, so that one range of parameters suits any table."""

import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch_edge.arrays import Floats


@dataclass(frozen=True, eq=False)
class Standard:
    """Centred spectra `z` [n, p], all channels scaled by one factor, and the target `y` [n] in its own SDs.

    `scaling` makes z from spectra, and the target is `mean + sd * y`.
    """

    scaling: Affine
    z: Floats
    y: Floats
    mean: float
    sd: float

    @classmethod
    def of(cls, data: Dataset, variance: float | None = None) -> Self:
        """`variance` is that of all z's channels together. By default it is 1 for the average channel."""
        p, mean, sd = data.x.shape[1], float(data.y.mean()), float(data.y.std()) or 1.0
        factor = np.sqrt((variance or p) / (data.x.var(axis=0).sum() or 1))
        scaling = Affine.scaling(np.full(p, factor), data.x.mean(axis=0))
        return cls(scaling, scaling(data.x), (data.y[:, 0] - mean) / sd, mean, sd)

    def line(self, coefficients: Floats, intercept: float) -> Affine:
        """From spectra to the target, given the linear model from z to y."""
        return self.scaling.then(
            Affine.dense(self.sd * coefficients[:, None], self.mean + self.sd * intercept)
        )


def seed(data: Dataset) -> int:
    """The data's seed, in the range that scikit-learn takes."""
    return data.seed % 2**32


def capped() -> AbstractContextManager[object]:
    """For a solver whose iterations are limited. Where it stops short, validation judges the model that it reached."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
