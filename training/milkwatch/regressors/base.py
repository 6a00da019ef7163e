"""What every regressor is: a projection onto a few scores, and a function of those."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array
from milkwatch.part import Part
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.frames import check_channels, fitted_axes


class Regressor(RegressorMixin, Part):
    """A scikit-learn regressor of one target. `learn` sets `projection_`, which the compiler folds steps into.

    A `linear` one projects straight onto its prediction. Any other writes `head` against the array API.
    """

    linear: ClassVar[bool] = True

    def learn(self, data: Dataset) -> None:
        self.projection_: Affine
        raise NotImplementedError

    def head(self, scores: Array) -> Array:
        """[N, scores] -> [N, 1]."""
        return scores

    def apply(self, x: Floats) -> Floats:
        predicted: Floats = self.head(self.projection_(x))[:, 0]
        return predicted

    def settings(self) -> Sequence[Self]:
        """The regressors that a search chooses among, simplest first: several where a parameter was left open."""
        return [self]

    def path(self, train: Dataset, x: Floats) -> Floats:
        """Predictions for x from every setting fitted to `train`, which has no blank: [N, targets, settings]."""
        singles = [train.only([target]) for target in range(train.y.shape[1])]
        return np.array(
            [[s.fitted(single).apply(x) for s in self.settings()] for single in singles]
        ).transpose(2, 0, 1)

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
