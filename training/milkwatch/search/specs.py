"""How a recipe writes a step or a regressor: its name, or a table of its name and parameters.

In a search, a parameter can be left open, as `{ any = [5, 7] }` or `{ low = 0.1, high = 100.0, log = true }`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from milkwatch.part import Part
from milkwatch.regressors import REGRESSORS, Regressor
from milkwatch.section import Section
from milkwatch.steps import STEPS, Step

# Makes one named decision of a search. It returns an index below the number of options, or for None a number in [0, 1].
Draw = Callable[[str, int | None], float]


class Options(Section):
    """Any one of the listed values."""

    any: tuple[Any, ...] = Field(min_length=1)

    def drawn(self, name: str, draw: Draw) -> Any:
        return self.any[int(draw(name, len(self.any)))]


class Span(Section):
    """Any number from `low` to `high`, or any integer if the parameter takes no others."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be under high, and over 0 with log")
        return self

    def drawn(self, name: str, draw: Draw) -> Any:
        at = draw(name, None)
        return self.low * (self.high / self.low) ** at if self.log else self.low + (self.high - self.low) * at


@dataclass(frozen=True)
class Template[P: Part]:
    """A part with some parameters `given`, and others `open`. Those in `integers` are rounded once drawn."""

    kind: type[P]
    given: dict[str, Any]
    open: dict[str, Options | Span]
    integers: set[str]

    def drawn(self, place: str, draw: Draw) -> P:
        values = {key: space.drawn(f"{place}.{key}", draw) for key, space in self.open.items()}
        return self.part(values | {key: round(values[key]) for key in self.integers})

    def part(self, values: Mapping[str, Any]) -> P:
        part: P = self.kind.rules().validate_python({**self.given, **values})
        return part

    def spec(self) -> dict[str, Any]:
        return {"name": self.kind.name, **self.given} | {key: v.model_dump() for key, v in self.open.items()}


def template[P: Part](noun: str, registry: Mapping[str, type[P]], spec: Any) -> Template[P]:
    """Read and validate a recipe's `spec` of a part in `registry`. `noun` is what messages call such a part."""
    spec = spec.spec() if isinstance(spec, Part | Template) else spec
    given = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name = given.pop("name", None)
    if not isinstance(name, str) or name not in registry:
        raise ValueError(f"there is no {noun} {name!r}; the choices are {', '.join(sorted(registry))}")
    valid = registry[name]().get_params()
    if unknown := sorted(given.keys() - valid):
        raise ValueError(f"{name} has no parameter {unknown[0]!r}; it takes {', '.join(valid) or 'none'}")
    spaces: dict[str, Options | Span] = {
        key: (Options if "any" in value else Span).model_validate(given.pop(key))
        for key, value in dict(given).items()
        if isinstance(value, Mapping)
    }
    result = Template(registry[name], given, spaces, integers=set())
    result.part({})  # building a part validates its parameters
    for key, space in spaces.items():
        values = space.any if isinstance(space, Options) else (space.low, space.high)
        validated = [getattr(result.part({key: value}), key) for value in values]
        if isinstance(space, Span) and isinstance(validated[0], int):
            result.integers.add(key)
    return result


def _part[P: Part](noun: str, registry: Mapping[str, type[P]], spec: Any) -> P:
    read = template(noun, registry, spec)
    if read.open:
        raise ValueError(f"{next(iter(read.open))} can be left open only in the stages of a search")
    return read.part({})


def _optional_step(spec: Any) -> Template[Step] | None:
    return None if spec is None or spec == "none" else template("step", STEPS, spec)


def written(part: Part | Template[Any] | None) -> Any:
    """A part or a template as a recipe writes it."""
    return "none" if part is None else part.spec()


StepSpec = Annotated[Step, PlainValidator(partial(_part, "step", STEPS)), PlainSerializer(written)]
RegressorSpec = Annotated[
    Regressor, PlainValidator(partial(_part, "regressor", REGRESSORS)), PlainSerializer(written)
]
OpenStep = Annotated[Any, PlainValidator(_optional_step), PlainSerializer(written)]
OpenRegressor = Annotated[
    Any, PlainValidator(partial(template, "regressor", REGRESSORS)), PlainSerializer(written)
]
