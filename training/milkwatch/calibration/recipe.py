"""A recipe: how to calibrate, as a composition of parts. It names no target, so it runs on any table."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from milkwatch.classification.search import Classification
from milkwatch.data.dataset import Dataset
from milkwatch.data.disturbances import usual_sizes
from milkwatch.io.settings import Input
from milkwatch.monitor.limits import Monitoring
from milkwatch.screening import Screening
from milkwatch.search import AnySearch, DefaultSearch
from milkwatch.section import Section
from milkwatch.steps import Ranges
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.errors import InputError, problems
from milkwatch_edge.model.runner import Model

Interval = tuple[float, float]
LARGEST_BYTES = 1 << 20


class Units(Section):
    """The units to use where a table gives none. `targets` gives them by name, and `default` for any other."""

    axis: AxisUnit | None = None
    signal: Signal | None = None
    default: str | None = None
    targets: dict[str, str] = Field(default_factory=dict)


class Recipe(Section):
    """How to calibrate; docs/recipes.md explains every key.

    `folds` outer folds give the reported errors, and `unpredictable` is what to do with a target that fails in them.
    Channels outside `keep`, or inside `exclude`, play no part in the model or its monitor.
    """

    seed: int = Field(default=0, ge=0, lt=2**32)
    folds: int = Field(default=5, ge=2)
    unpredictable: Literal["fail", "drop", "keep"] = "fail"
    keep: tuple[Interval, ...] = ()
    exclude: tuple[Interval, ...] = ()
    average_replicates: bool = False
    ignore_shift: Annotated[float, Field(ge=0)] | Literal["auto"] | None = None
    input: Input | None = None
    units: Units = Units()
    screening: Screening = Screening()
    search: Annotated[AnySearch, Field(discriminator="name")] = DefaultSearch()
    classification: Classification | None = None
    monitor: Monitoring = Monitoring()

    def shift_size(self, axis: Floats) -> float:
        """The shift along the axis that the model is trained to ignore. Only the default search has one unasked."""
        if self.ignore_shift == "auto" or (
            self.ignore_shift is None and isinstance(self.search, DefaultSearch)
        ):
            return usual_sizes(axis)["shift"]
        return float(self.ignore_shift or 0)

    def window(self, data: Dataset) -> Ranges:
        """The fitted step that leaves only the channels that the recipe uses."""
        window = Ranges(self.keep, self.exclude).fitted(data)
        if len(window.axis_) < 2:
            raise InputError("the recipe's keep and exclude leave fewer than two channels")
        return window


def read_recipe(path: str | Path) -> Recipe:
    """Read a TOML recipe, or from a model file the recipe that its search ended on."""
    if Path(path).suffix.lower() == ".onnx":
        return _validated(Model.load(path).card.recipe, str(path))
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_BYTES)
        if len(text) == LARGEST_BYTES:
            raise InputError(f"{path}: this is over 1 MiB, so it is no recipe")
        return _validated(tomllib.loads(text), str(path), Path(path).parent)
    except OSError as error:
        raise InputError(f"{path}: cannot read the recipe: {error.strerror}") from None
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: this is not TOML in UTF-8: {error}") from None


def with_options(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """The recipe with some keys changed. `options` nests as the recipe does, and None changes nothing."""
    return _validated(_merged(recipe.model_dump(), options), "the options")


def _merged(table: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in changes.items() if value is not None}
    return table | {key: _merged(table[key], v) if isinstance(v, Mapping) else v for key, v in given.items()}


def _validated(table: Mapping[str, Any], source: str, folder: Path = Path()) -> Recipe:
    try:
        return Recipe.model_validate(table, context=folder)
    except ValidationError as error:
        raise InputError(f"{source}: {problems(error, table)[0]}") from None
