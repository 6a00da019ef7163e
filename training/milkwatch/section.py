"""The base of every table in a recipe."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError


class Section(BaseModel):
    """A frozen table that refuses an unknown key, and lists the keys that it knows."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_no_unknown_key(cls, table: Any) -> Any:
        if isinstance(table, Mapping) and (unknown := [key for key in table if key not in cls.model_fields]):
            context = {"key": unknown[0], "choices": ", ".join(cls.model_fields)}
            raise PydanticCustomError(
                "unknown_key", "there is no such key; the choices are {choices}", context
            )
        return table
