"""How a recipe writes a step or a regressor: its name, or a table of its name and parameters.

In a search, a parameter can be left open, as `{ any = [5, 7] }` or `{ low = 0.1, high = 100.0, log = true }`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, Self, cast

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, model_validator

from milkwatch.part import Part
from milkwatch.regressors import REGRESSORS, Regressor
from milkwatch.section import Section
from milkwatch.steps import STEPS, Step

# Decides one thing, by its name: which of so many options, or, given 0, where from 0 to 1.
Draw = Callable[[str, int], float]


class Options(Section):
    any: tuple[Any, ...] = Field(min_length=1)

    def drawn(self, name: str, draw: Draw) -> Any:
        return self.any[int(draw(name, len(self.any)))]

    def corners(self) -> tuple[Any, ...]:
        return self.any


class Span(Section):
    """Any number from `low` to `high`, or any whole one if the parameter takes no others."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if not (0 if self.log else -float("inf")) < self.low < self.high:
            raise ValueError("low must be under high, and over 0 with log")
        return self

    def drawn(self, name: str, draw: Draw) -> Any:
        at = draw(name, 0)
        return self.low * (self.high / self.low) ** at if self.log else self.low + (self.high - self.low) * at

    def corners(self) -> tuple[Any, ...]:
        return self.low, self.high


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@dataclass(frozen=True)
class Template[P: Part]:
    """A part with some parameters `given`, and others `open`. Those in `whole` are rounded once drawn."""

    kind: type[P]
    given: dict[str, Any]
    open: dict[str, Options | Span]
    whole: frozenset[str]

    def drawn(self, place: str, draw: Draw) -> P:
        values = {key: space.drawn(f"{place}.{key}", draw) for key, space in self.open.items()}
        return self.part(values | {key: round(values[key]) for key in self.whole})

    def part(self, values: Mapping[str, Any]) -> P:
        part: P = _adapter(cast(type, self.kind)).validate_python({**self.given, **values})
        return part

    def spec(self) -> dict[str, Any]:
        return {"name": self.kind.name, **self.given} | {key: v.model_dump() for key, v in self.open.items()}


def template[P: Part](noun: str, registry: Mapping[str, type[P]], spec: Any) -> Template[P]:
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
    draft = Template(registry[name], given, spaces, frozenset())
    draft.part({})
    taken = {key: [getattr(draft.part({key: v}), key) for v in s.corners()] for key, s in spaces.items()}
    whole = frozenset(
        key for key in spaces if isinstance(spaces[key], Span) and isinstance(taken[key][0], int)
    )
    return Template(registry[name], given, spaces, whole)


def _part[P: Part](noun: str, registry: Mapping[str, type[P]], spec: Any) -> P:
    read = template(noun, registry, spec)
    if read.open:
        raise ValueError(f"{next(iter(read.open))} can be left open only in the stages of a search")
    return read.part({})


def _optional_step(spec: Any) -> Template[Step] | None:
    return None if spec is None or spec == "none" else template("step", STEPS, spec)


def written(part: Part | Template[Any] | None) -> Any:
    return "none" if part is None else part.spec()


StepSpec = Annotated[Step, PlainValidator(partial(_part, "step", STEPS)), PlainSerializer(written)]
RegressorSpec = Annotated[
    Regressor, PlainValidator(partial(_part, "regressor", REGRESSORS)), PlainSerializer(written)
]
OpenStep = Annotated[Any, PlainValidator(_optional_step), PlainSerializer(written)]
OpenRegressor = Annotated[
    Any, PlainValidator(partial(template, "regressor", REGRESSORS)), PlainSerializer(written)
]
