"""What steps, regressors and classifiers share: a name in recipes, checked parameters, and fitting to a Dataset."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from sklearn.base import BaseEstimator

from milkwatch.data.dataset import Dataset
from milkwatch_edge.errors import InputError, problems

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Percentile = Annotated[float, Field(gt=0, lt=100)]


@dataclass_transform(eq_default=False)
@dataclass(eq=False, repr=False)
class Part(BaseEstimator):
    """A scikit-learn estimator that a recipe can name.

    A subclass's annotated fields are its parameters. Their types are the rules that both recipes and `fit` check.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(eq=False, repr=False)(cls)

    @classmethod
    @cache
    def rules(cls) -> TypeAdapter[Any]:
        """The validator that makes this kind of part from a table of parameters."""
        return TypeAdapter(cls)

    def check_parameters(self) -> None:
        """Raise an InputError that names each parameter that breaks its rule."""
        # Strict, because `fit` may not convert a parameter. As JSON, so that lists and NumPy's numbers still pass.
        table = json.dumps(self.get_params(deep=False), default=_jsonable)
        try:
            self.rules().validate_json(table, strict=True)
        except ValidationError as error:
            raise InputError(f"{self!r}: {'; '.join(problems(error))}") from None

    def learn(self, data: Dataset) -> None:
        """Set the fitted attributes. `data` is valid, and must not be changed."""

    def fitted(self, data: Dataset) -> Self:
        """A fitted copy. Searches use this: it skips the checks that `fit` makes of its input."""
        copy = replace(self)
        copy.fit_dataset(data)
        return copy

    def fit_dataset(self, data: Dataset) -> None:
        self.n_features_in_ = data.x.shape[1]
        self.learn(data)

    def spec(self) -> dict[str, Any]:
        """The part as a recipe writes it."""
        return {"name": self.name} | {key: value for key, value in asdict(self).items() if value is not None}

    def __str__(self) -> str:
        shown = [f"{v:.3g}" if isinstance(v, float) else str(v) for v in list(self.spec().values())[1:]]
        return f"{self.name}({','.join(shown)})" if shown else self.name


def _jsonable(value: object) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)
