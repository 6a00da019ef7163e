"""The whole calibration as one scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, FiniteFloat, ValidationError
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from milkwatch.calibration.fitting import calibrate
from milkwatch.calibration.recipe import Recipe, read_recipe, with_options
from milkwatch.columns import number
from milkwatch.data.dataset import Dataset
from milkwatch.export.model_file import Labels, model_file
from milkwatch.pipelines import blend
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import check_channels, fitted_axes
from milkwatch_edge.errors import InputError, problems
from milkwatch_edge.formats.files import MODEL, Output
from milkwatch_edge.model.runner import Model


class _Parameters(BaseModel):
    """The rules for a Calibrator's parameters."""

    recipe: Recipe
    axis: list[FiniteFloat] | None
    targets: list[str]
    random_state: Annotated[int | None, Recipe.model_fields["seed"]]


class Calibrator(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """What `milkwatch train` does, on arrays or data frames.

    `recipe` is a Recipe or the path of one. `axis` gives the channels' positions; it defaults to a data frame's
    numeric column names, or else 0, 1, 2... `targets` names the columns of y, and defaults to their own names.
    After `fit`, `calibration_` holds the blends, the screened rows and the held-out predictions.
    """

    def __init__(
        self,
        recipe: Recipe | str | Path | None = None,
        *,
        axis: ArrayLike | None = None,
        targets: Sequence[str] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.recipe = recipe
        self.axis = axis
        self.targets = targets
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """X is [n, channels], and y is [n] or [n, targets] with NaN for "not measured".

        Rows with the same label in `groups`, such as a sample's replicates or a day, are held out together.
        A spectrum with NaN in it is screened out.
        """
        given = self._checked_parameters()
        axis = _headers(X) if given.axis is None else given.axis
        names = given.targets or _names(y)
        spectra = {"dtype": np.float64, "order": "C", "ensure_min_features": 2, "ensure_all_finite": False}
        references = {"dtype": np.float64, "ensure_2d": False, "ensure_all_finite": "allow-nan"}
        x, values = validate_data(self, X, y, validate_separately=(spectra, references))
        check_consistent_length(x, values)
        data = Dataset.of(x, values, axis, groups)
        self._axes = fitted_axes(X, axis)
        if names != (own := _names(y)) and sorted(names) == sorted(own):
            raise InputError(f"the columns of y are {own}, and `targets` is {names}; give both in one order")
        if names and len(names) != len(data.targets):
            raise InputError(f"there are {len(names)} target names for {len(data.targets)} columns of y")
        data = replace(data, targets=tuple(names or data.targets))
        self.calibration_ = calibrate(data, with_options(given.recipe, {"seed": given.random_state}))
        self.targets_ = self.calibration_.data.targets
        self._columns = _headers(X)
        self._flat = values.ndim == 1
        self._held_out_by = "sample" if groups is None else "group"
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Values shaped as y was, for `targets_`. For intervals and verdicts too, use `to_model().assess(X)`."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        axis = _headers(X)
        check_channels(X, *self._axes)
        if axis is not None and self._columns is not None and not np.array_equal(axis, self._columns):
            raise InputError("these columns are not the axis that was fitted; give the same ones, in order")
        values = blend.predict(self.calibration_.blends, self.calibration_.window.apply(x))
        return values[:, 0] if self._flat else values

    def to_model(self, name: str = "model") -> Model:
        """The compiled model, as the daemon runs it."""
        return Model(self._content(name))

    def export(self, path: str | Path) -> None:
        """Write the model file. It replaces an earlier model, and no other file."""
        Output(Path(path), MODEL).write(self._content(Path(path).stem))

    def _checked_parameters(self) -> _Parameters:
        recipe = read_recipe(self.recipe) if isinstance(self.recipe, str | Path) else self.recipe
        table = self.get_params(deep=False) | {
            "recipe": Recipe() if recipe is None else recipe,
            "targets": [] if self.targets is None else np.atleast_1d(self.targets).tolist(),
        }
        try:
            return _Parameters.model_validate(table)
        except ValidationError as error:
            raise InputError(f"Calibrator: {'; '.join(problems(error, table))}") from None

    def _content(self, name: str) -> bytes:
        check_is_fitted(self)
        return model_file(self.calibration_, Labels(name, held_out_by=self._held_out_by))


def _headers(table: Any) -> Floats | None:
    positions = np.array([number(str(name)) for name in getattr(table, "columns", ())])
    return positions if positions.size and not np.isnan(positions).any() else None


def _names(table: Any) -> list[str]:
    names = getattr(table, "columns", [getattr(table, "name", None)])
    return [str(name) for name in names if name is not None]
