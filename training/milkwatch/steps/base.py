"""The base classes of preprocessing steps. All are scikit-learn transformers."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace
from milkwatch.part import Part
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import check_channels, fitted_axes

TINY = 1e-150  # the least divisor: a spectrum with nothing to normalise gives zeros, not NaN


class Step(OneToOneFeatureMixin, TransformerMixin, Part):
    """A step whose `apply` is written against the array API: NumPy runs it, and ndonnx exports it.

    A step that changes the channels sets `axis_` in `learn`. A `supervised` one is fitted for each target.
    A `stateless` one learns from the axis alone, so cross-validation applies it once and not in every fold.
    One with `new_channels` gives channels that are not the input's, such as scores.
    """

    supervised: ClassVar[bool] = False
    stateless: ClassVar[bool] = False
    new_channels: ClassVar[bool] = False

    def apply(self, x: Array) -> Array:
        """Transform spectra [N, channels] into [N, len(axis_)], without checking them."""
        raise NotImplementedError

    def fit_dataset(self, data: Dataset) -> None:
        self.axis_ = data.axis
        super().fit_dataset(data)

    def onto(self, data: Dataset) -> Dataset:
        """The data with its spectra and axis transformed."""
        return replace(data, x=self.apply(data.x), axis=self.axis_)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        axis: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to X [n, channels]. `axis` gives the channels' positions; by default they are even, with no gap."""
        self.check_parameters()
        x = validate_data(self, X, dtype=np.float64, ensure_min_features=2)
        self._axes = fitted_axes(X, axis)
        self.fit_dataset(Dataset.of(x, y if self.supervised else None, axis, groups))
        return self

    def transform(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        check_channels(X, *getattr(self, "_axes", ()))  # a search fits without a frame
        return np.array(self.apply(validate_data(self, X, dtype=np.float64, reset=False)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """The output's column names: those of the input, or for new channels `pca0`, `pca1`..."""
        names: NDArray[Any] = super().get_feature_names_out(input_features)
        if self.new_channels:
            return np.array([f"{self.name}{number}" for number in range(len(self.axis_))], dtype=object)
        return names


class AffineStep(Step):
    """A step that is a matrix and an offset. It needs no export code: the compiler folds it into what follows."""

    def affine(self, data: Dataset) -> Affine:
        raise NotImplementedError

    def learn(self, data: Dataset) -> None:
        self.affine_ = self.affine(data)

    def apply(self, x: Array) -> Array:
        return self.affine_(x)


class Dividing(Step):
    """A step that divides each spectrum by scales measured on it. The monitor watches how small they get."""

    def scaled(self, x: Array) -> tuple[Array, Array]:
        """The step's result, and the scales [N, k], none negative."""
        raise NotImplementedError

    def apply(self, x: Array) -> Array:
        return self.scaled(x)[0]


Scales = dict[Step, Array]


def apply_step(step: Step, x: Array, scales: Scales | None) -> Array:
    """Apply the step, and record in `scales` what it divided by."""
    if scales is None or not isinstance(step, Dividing):
        return step.apply(x)
    result, scales[step] = step.scaled(x)
    return result


def divided(x: Array, size: Array) -> Array:
    """x / size, for a size that is zero only where x is. (onnxruntime would optimise `size + TINY` away.)"""
    return x / namespace(x).maximum(size, TINY)
