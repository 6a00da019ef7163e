"""What steps and regressors have in common: a name in recipes, parameters, and fitting to a Dataset."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

from pydantic import Field
from sklearn.base import BaseEstimator

from milkwatch.data.dataset import Dataset

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass_transform(eq_default=False)
def parameters[T](cls: type[T]) -> type[T]:
    """Make a part's annotated fields its parameters: for scikit-learn, and for pydantic when it reads a recipe."""
    return dataclass(eq=False, repr=False)(cls)


@parameters
class Part(BaseEstimator):
    name: ClassVar[str]

    def learn(self, data: Dataset) -> None:
        """Set the fitted attributes. `data` is valid, and must be left as it is."""

    def fitted(self, data: Dataset) -> Self:
        """A fitted copy. This is how searches fit, without scikit-learn's checks of the input."""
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
