"""The two other kinds of message that a line sends: its state, from the PLC, and results from the lab."""

from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from milkwatch_edge.payload import LONGEST_ID, text_id
from milkwatch_edge.verdict import LARGEST

LARGEST_NOTICE = 1 << 16
Mode = Literal["production", "cleaning", "idle"]
Id = Annotated[str | None, BeforeValidator(text_id)]
LabValue = Annotated[float, Field(strict=True, gt=-LARGEST, lt=LARGEST)]


class Notice(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Switch(Notice):
    """What is left out stays as it was."""

    mode: Annotated[
        Mode | None, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
    ] = None
    product: Id = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.mode is None and self.product is None:
            raise ValueError("it has neither `mode` nor `product`")
        return self


class Reference(Notice):
    """A value of null withdraws an earlier one."""

    uid: Id = None
    id: Id = None
    time: str | float | None = None
    values: dict[Annotated[str, Field(min_length=1, max_length=LONGEST_ID)], LabValue | None] = Field(
        min_length=1, max_length=100
    )

    @model_validator(mode="after")
    def _names_a_reading(self) -> Self:
        if self.uid is None and self.id is None and self.time is None:
            raise ValueError("it has none of `uid`, `id` and `time`")
        return self


N = TypeVar("N", bound=Notice)


def parse_notice(kind: type[N], payload: bytes) -> N:
    """Raises ValueError with a short reason, on one line."""
    if len(payload) > LARGEST_NOTICE:
        raise ValueError("it is over 64 KiB")
    try:
        return kind.model_validate_json(payload)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:80]
        raise ValueError(f"{place!r}: " * bool(place) + first["msg"].removeprefix("Value error, ")) from None
