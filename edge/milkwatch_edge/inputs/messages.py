"""The JSON of a state message and of a lab result, decoded into events."""

import codecs
from difflib import get_close_matches
from typing import Annotated, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.errors import problems
from milkwatch_edge.formats.cells import key
from milkwatch_edge.formats.times import parse_time
from milkwatch_edge.inputs.payload import LONGEST_ID, PADDING, as_id
from milkwatch_edge.model.verdict import LARGEST
from milkwatch_edge.readings.events import (
    MOST_LAB_VALUES,
    STATE_FIELDS,
    Arrival,
    LabResult,
    Mode,
    StateChange,
)

LARGEST_MESSAGE = 1 << 16
MODE_KEYS = ("state", "cip", *get_args(Mode))  # as in "state": "CIP", or "cleaning": true
NEAR_MATCH = 0.65  # difflib's ratio: `modus` has 0.67 with `mode`, and `prod` 0.73 with `product`
Id = Annotated[str | None, BeforeValidator(lambda value: as_id(value) or None)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
LabValue = Annotated[float, Field(strict=True, gt=-LARGEST, lt=LARGEST)]


class JsonMessage(BaseModel):
    """A small JSON object from a PLC or a lab."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="allow")

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        """Raises ValueError with a short reason, on one line."""
        if len(payload) > LARGEST_MESSAGE:
            raise ValueError("it is over 64 KiB")
        try:
            return cls.model_validate_json(payload.removeprefix(codecs.BOM_UTF8).rstrip(PADDING))
        except ValidationError as error:
            raise ValueError(problems(error)[0]) from None

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, message: object) -> object:
        """Keys match in any case."""
        if not isinstance(message, dict):
            return message
        given = {key(name): value for name, value in message.items()}
        for name, value in message.items():
            if key(name) in cls.model_fields and value != given[key(name)]:
                raise ValueError(f"it has `{key(name)}` twice")
        return given


class StateMessage(JsonMessage):
    """The line's state. What is left out stays as it was. A product that is null or empty means that there is none."""

    mode: Annotated[Mode | None, AnyCase] = None
    product: Id = None

    def stray_key(self, field: str) -> str | None:
        """An unknown key that may stand for a field which is left out, as `prodcut`, `lineMode` or `state` may."""
        if field in self.model_fields_set:
            return "mode" if field == "mode" and self.mode is None else None
        for name, value in (self.model_extra or {}).items():
            words = [name, *map(key, value)] if isinstance(value, dict) else [name]
            misspelt = name[:1] == field[0] and get_close_matches(name, [field], cutoff=NEAR_MATCH)
            names_mode = name in MODE_KEYS or (isinstance(value, str) and key(value) in get_args(Mode))
            if misspelt or any(field in word for word in words) or (field == "mode" and names_mode):
                return name
        return None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.mode is None and "product" not in self.model_fields_set:
            raise ValueError("it has neither `mode` nor `product`")
        return self


class LabMessage(JsonMessage):
    """A lab result. A value of null withdraws an earlier one."""

    uid: Id = None
    id: Id = None
    time: Annotated[str | float | None, BeforeValidator(lambda v: v or None)] = None
    values: dict[Annotated[str, Field(min_length=1, max_length=LONGEST_ID)], LabValue | None] = Field(
        min_length=1, max_length=MOST_LAB_VALUES
    )

    @model_validator(mode="after")
    def _names_a_reading(self) -> Self:
        if self.uid is None and self.id is None and self.time is None:
            raise ValueError("it has none of `uid`, `id` and `time`")
        if len(set(map(key, self.values)) - {""}) < len(self.values):
            raise ValueError("a name in `values` is blank, or is there twice")
        return self


def decode_state(payload: bytes, config: InstrumentConfig, arrival: Arrival) -> StateChange:
    try:
        message = StateMessage.parse(payload)
    except ValueError as error:
        return StateChange(config.name, arrival, in_doubt=STATE_FIELDS, error=str(error))
    product = (message.product or "") if "product" in message.model_fields_set else None
    change = StateChange(config.name, arrival, message.mode, product)
    fields_in_use = STATE_FIELDS if config.products else ("mode",)
    for field in fields_in_use:
        if name := message.stray_key(field):
            return change._replace(in_doubt=(field,), error=f"it has {name[:80]!r}, but gives no {field}")
    return change


def decode_lab_result(payload: bytes, config: InstrumentConfig, arrival: Arrival) -> LabResult:
    try:
        message = LabMessage.parse(payload)
        uses_time = message.time is not None and not message.uid
        time = parse_time(message.time, config.timezone, arrival.time) if uses_time else None
    except ValueError as error:
        return LabResult(config.name, arrival, error=str(error))
    return LabResult(config.name, arrival, message.values, uid=message.uid, id=message.id, time=time)
