"""What a search is, and how a recipe names the parts that it searches over."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, TypeAdapter

from milkwatch.blend import Blend
from milkwatch.dataset import Dataset
from milkwatch.part import Part
from milkwatch.regressors import REGRESSORS, Regressor
from milkwatch.steps import STEPS, Step

P = TypeVar("P", bound=Part)


class Section(BaseModel):
    """A table of a recipe."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Search(Section):
    def run(self, data: Dataset) -> list[Blend]:
        """One fitted blend for each target. It may look at nothing but `data`."""
        raise NotImplementedError


def _reader(kind: str, registry: Mapping[str, type[P]]) -> PlainValidator:
    def read(spec: Any) -> Any:
        if type(spec) in registry.values():
            return spec
        given = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
        name = given.pop("name", None)
        if not isinstance(name, str) or name not in registry:
            raise ValueError(f"there is no {kind} {name!r}; the choices are {', '.join(sorted(registry))}")
        valid = registry[name]().get_params()
        if unknown := sorted(given.keys() - valid):
            raise ValueError(f"{name} has no parameter {unknown[0]!r}; it takes {', '.join(valid) or 'none'}")
        return TypeAdapter(registry[name]).validate_python(given)

    return PlainValidator(read)


# In a recipe, a part is its name, or a table of its name and parameters.
StepSpec = Annotated[Step, _reader("step", STEPS), PlainSerializer(Part.spec)]
RegressorSpec = Annotated[Regressor, _reader("regressor", REGRESSORS), PlainSerializer(Part.spec)]
