"""The base class of regressors, and the standardised data on which scikit-learn's solvers are fitted."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array
from milkwatch.part import Part
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import check_channels, fitted_axes


class Regressor(RegressorMixin, Part):
    """A scikit-learn regressor of one target. `learn` sets `projection_`, which the compiler folds steps into.

    A `linear` one projects straight onto its prediction. Any other writes `head` against the array API.
    """

    linear: ClassVar[bool] = True

    def learn(self, data: Dataset) -> None:
        self.projection_: Affine
        raise NotImplementedError

    def head(self, scores: Array) -> Array:
        """Predictions [N, 1] from the projection's scores [N, scores]."""
        return scores

    def apply(self, x: Floats) -> Floats:
        """Predictions [N] for spectra [N, channels], without checking them."""
        return np.asarray(self.head(self.projection_(x))[:, 0])

    def settings(self) -> Sequence[Self]:
        """The regressors that a search chooses among, simplest first: several where a parameter was left open."""
        return [self]

    def path(self, train: Dataset, x: Floats) -> Floats:
        """Predictions for x from every setting fitted to `train`, which has no blank: [N, targets, settings]."""
        singles = [train.only([target]) for target in range(train.y.shape[1])]
        predicted = [[setting.fitted(single).apply(x) for setting in self.settings()] for single in singles]
        return np.array(predicted).transpose(2, 0, 1)

    def fit(
        self, X: ArrayLike, y: ArrayLike, axis: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        self.check_parameters()
        x, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=3)
        self._axes = fitted_axes(X, axis)
        self.fit_dataset(Dataset.of(x, y, axis, groups))
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        check_channels(X, *getattr(self, "_axes", ()))  # a search fits without a frame
        return self.apply(validate_data(self, X, dtype=np.float64, reset=False))


def line(coefficients: Floats, data: Dataset) -> Affine:
    """The projection with these coefficients [p] that passes through the data's mean."""
    return Affine.dense(coefficients[:, None], data.y.mean() - data.x.mean(axis=0) @ coefficients)


@dataclass(frozen=True, eq=False)
class Standardised:
    """Centred spectra `z` [n, p], all channels scaled by one factor, and the target `y` [n] in its own SDs.

    Without units, one range of parameters suits any table. `scaling` makes z, and the target is `mean + sd * y`.
    """

    scaling: Affine
    z: Floats
    y: Floats
    mean: float
    sd: float

    @classmethod
    def of(cls, data: Dataset, variance: float | None = None) -> Self:
        """`variance` is that of all z's channels together. By default it is 1 for the average channel."""
        p = data.x.shape[1]
        mean, sd = float(data.y.mean()), float(data.y.std()) or 1.0
        factor = np.sqrt((variance or p) / (data.x.var(axis=0).sum() or 1))
        scaling = Affine.scaling(np.full(p, factor), data.x.mean(axis=0))
        return cls(scaling, z=scaling(data.x), y=(data.y[:, 0] - mean) / sd, mean=mean, sd=sd)

    def line(self, coefficients: Floats, intercept: float) -> Affine:
        """From spectra to the target, given the linear model from z to y."""
        linear = Affine.dense(self.sd * coefficients[:, None], self.mean + self.sd * intercept)
        return self.scaling.then(linear)


def seed(data: Dataset) -> int:
    """The data's seed, in the range that scikit-learn takes."""
    return data.seed % 2**32


def ignoring_convergence_warnings() -> AbstractContextManager[object]:
    """Silence a solver that reaches its limit of iterations. Validation judges the model that it has by then."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
