"""A recipe: how to calibrate, as a composition of parts. It names no column, so it runs on any table."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from milkwatch.monitor import Monitoring
from milkwatch.screening import Screening
from milkwatch.search import AnySearch, Evidence
from milkwatch.search.base import Section
from milkwatch_edge.errors import InputError


class Recipe(Section):
    """`folds` outer folds give the reported errors. `unpredictable` is what to do with a target that fails in them."""

    seed: int = Field(default=0, ge=0)
    folds: int = Field(default=5, ge=2)
    unpredictable: Literal["fail", "drop", "keep"] = "fail"
    screening: Screening = Screening()
    search: Annotated[AnySearch, Field(discriminator="name")] = Evidence()
    monitor: Monitoring = Monitoring()


def read_recipe(path: str | Path) -> Recipe:
    try:
        return _validated(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")), str(path))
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


def _validated(table: Mapping[str, Any], source: str) -> Recipe:
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{source}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
