"""What happens on a line, as inputs report it. An event says nothing of the transport that brought it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.verdict import Verdict

Mode = Literal["production", "cleaning", "idle"]
STATE_FIELDS = ("mode", "product")
MOST_LAB_VALUES = 100  # for one reading


class Arrival(NamedTuple):
    """When an event reached the daemon."""

    time: float  # seconds since 1970
    monotonic: float  # the same moment on the monotonic clock
    waited: bool = False  # whether it had been waiting in a backlog


class Doubt(NamedTuple):
    """A reason for which a reading is `uncertain`, and that reason in words."""

    reason: str
    detail: str


class Spectrum(NamedTuple):
    """One measurement, as the instrument gave it."""

    instrument: str
    arrival: Arrival
    values: Floats | Verdict  # [points], or else the `bad` verdict that says why there are none
    axis: Floats | None = None  # [points], if the instrument sent its own
    id: str | None = None
    time: float | None = None  # by the instrument's clock
    seq: int | None = None
    product: str | None = None  # None leaves it to the line's state; empty if it could not be read
    doubts: tuple[Doubt, ...] = ()  # one for each label that could not be used


class StateChange(NamedTuple):
    """The line's mode and product, from its PLC. What is None stays as it was."""

    instrument: str
    arrival: Arrival
    mode: Mode | None = None
    product: str | None = None  # empty for none
    in_doubt: tuple[str, ...] = ()  # those of STATE_FIELDS that may have changed unseen
    error: str | None = None  # why the message, or a part of it, could not be read


class LabResult(NamedTuple):
    """The lab's values for the reading with that `uid`, or else with that `id` and `time`."""

    instrument: str
    arrival: Arrival
    values: Mapping[str, float | None] = {}  # None withdraws an earlier value
    uid: str | None = None
    id: str | None = None
    time: float | None = None
    error: str | None = None  # why the message could not be read


type Event = Spectrum | StateChange | LabResult
