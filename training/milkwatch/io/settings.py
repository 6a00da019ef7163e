"""Settings for reading files: a recipe's `[input]` table, and the command-line options of the same names."""

import codecs
import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from milkwatch.section import Section


class EvenAxis(Section):
    """An evenly spaced axis."""

    start: float
    step: float


class Input(Section):
    """How to read files. A key applies only to the files that need it, but `encoding` applies to all text.

    `channels` is what the headers of the spectrum's columns start with, and `axis` gives those columns' positions.
    `columns` maps a new name to a header in the file. `window` is in minutes.
    """

    channels: str | None = Field(default=None, min_length=1)
    axis: EvenAxis | tuple[float, ...] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    spectra_in: Literal["rows", "columns"] | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    reference_sheet: str | None = None
    replicates: str | None = None
    window: float | None = Field(default=None, ge=0)

    @field_validator("replicates")
    @classmethod
    def _is_a_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(f"(?:{pattern})")
        except re.error as error:
            raise ValueError(f"it is no regular expression ({error}); write it like '_[0-9]+'") from None
        return pattern

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "ascii")
        except LookupError:
            raise ValueError("there is no such encoding; write it like cp1250") from None
        return codecs.lookup(name).name if name else None

    @model_validator(mode="after")
    def _axis_has_channels(self) -> Self:
        if self.axis is not None and self.channels is None:
            raise ValueError("`axis` needs `channels`, to say which columns it is for")
        return self
