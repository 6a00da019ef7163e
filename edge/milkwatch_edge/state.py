"""What an instrument remembers, and the one pure function that advances it.

`step` takes an event and gives outputs. The loop commits the new state and those outputs together.
"""

from dataclasses import dataclass, replace

from milkwatch_edge.payload import Reading
from milkwatch_edge.plant import Instrument
from milkwatch_edge.result import Result
from milkwatch_edge.verdict import Verdict

LATE = ("late", "the spectrum has no time, and it waited at the broker")


@dataclass(frozen=True, slots=True)
class State:
    """Stored as JSON by field name, so a new field needs only a default."""

    seq: int | None = None


@dataclass(frozen=True, slots=True)
class Spectrum:
    """The event of a spectrum's arrival, with the model's verdict on it."""

    instrument: Instrument
    uid: str
    received: float
    waited: bool
    reading: Reading
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class Gap:
    """Readings that the instrument numbered but that never came."""

    instrument: Instrument
    missed: int


Event = Spectrum
Output = Result | Gap


def step(state: State, event: Event) -> tuple[State, list[Output]]:
    reading = event.reading
    outputs: list[Output] = []
    if reading.seq is not None:
        # A number that falls is an instrument that started again, or sent a reading twice.
        if state.seq is not None and reading.seq > state.seq + 1:
            outputs.append(Gap(event.instrument, reading.seq - state.seq - 1))
        state = State(reading.seq)
    doubts = (*reading.doubts, LATE) if event.waited and reading.time is None else reading.doubts
    outputs.append(
        Result(event.instrument, event.uid, event.received, reading, _doubted(event.verdict, doubts))
    )
    return state, outputs


def _doubted(verdict: Verdict, doubts: tuple[tuple[str, str], ...]) -> Verdict:
    if not doubts or verdict.quality == "bad":
        return verdict
    reasons, details = zip(*doubts, strict=True)
    return replace(verdict, quality="uncertain", reasons=verdict.reasons + reasons, detail="; ".join(details))
