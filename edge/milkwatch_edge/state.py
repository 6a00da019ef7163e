"""What an instrument remembers, and the one pure function that advances it.

`step` takes an event and gives outputs. The loop commits the new state and those outputs together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from milkwatch_edge.config import Persistence
from milkwatch_edge.feedback import Feedback
from milkwatch_edge.notices import Mode, Switch
from milkwatch_edge.payload import Reading
from milkwatch_edge.plant import Instrument
from milkwatch_edge.result import Result
from milkwatch_edge.verdict import Verdict

LATE = ("late", "the spectrum has no time, and it waited at the broker")
SETTLING = ("settling", "the line has only just been cleaned")


@dataclass(frozen=True, slots=True)
class State:
    """Stored as JSON by field name, so a new field needs only a default.

    `since` is when the mode began, and `cleaned` whether cleaning came between this production and the one before.
    `recent` has, for each alarm, a bit for each of the last readings, and `alarms` are those that are raised.
    """

    seq: int | None = None
    mode: Mode = "production"
    product: str | None = None
    since: float = 0.0
    cleaned: bool = False
    checksum: int | None = None
    judged_as: str | None = None
    recent: Mapping[str, int] = field(default_factory=dict)
    alarms: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Spectrum:
    """The event of a spectrum's arrival, with the model's verdict on it and the lab's on the model."""

    instrument: Instrument
    uid: str
    received: float
    waited: bool
    reading: Reading
    verdict: Verdict
    feedback: Feedback | None = None


@dataclass(frozen=True, slots=True)
class Switched:
    """The event of a state message."""

    switch: Switch
    received: float


@dataclass(frozen=True, slots=True)
class Gap:
    """Readings that the instrument numbered but that never came."""

    missed: int


def step(state: State, event: Spectrum | Switched) -> tuple[State, list[Result | Gap]]:
    if isinstance(event, Switched):
        return _switched(state, event), []
    reading, config = event.reading, event.instrument.config
    # A number that falls is an instrument that started again, or sent a reading twice.
    missed = 0 if reading.seq is None or state.seq is None else max(reading.seq - state.seq - 1, 0)
    doubts = reading.doubts + (LATE,) * (event.waited and reading.time is None)
    doubts += (SETTLING,) * (state.cleaned and event.received < state.since + config.settle_seconds)
    verdict = _doubted(event.feedback.applied(event.verdict) if event.feedback else event.verdict, doubts)

    recent, alarms = dict[str, int](), tuple[str, ...]()
    if state.mode == "production":
        earlier = state if reading.product_name == state.judged_as else _without_specification(state)
        recent, alarms = _watched(earlier, _signs(state, reading, verdict, missed), config.alarms)
    seq = state.seq if reading.seq is None else reading.seq
    state = State(
        seq,
        state.mode,
        state.product,
        state.since,
        state.cleaned,
        reading.checksum,
        reading.product_name,
        recent,
        alarms,
    )
    raw = (
        event.verdict.values if event.feedback and (event.feedback.adjust or event.feedback.limits) else None
    )
    result = Result(event.instrument, event.uid, event.received, reading, verdict, raw, alarms)
    return state, [Gap(missed), result] if missed else [result]


def _switched(state: State, event: Switched) -> State:
    mode, product = event.switch.mode or state.mode, event.switch.product or state.product
    if mode == state.mode:
        return (
            state
            if product == state.product
            else replace(_without_specification(state), product=product, judged_as=product)
        )
    cleaned = mode == "cleaning" or (state.cleaned and state.mode != "production")
    return State(state.seq, mode, product, event.received, cleaned)


def _doubted(verdict: Verdict, doubts: tuple[tuple[str, str], ...]) -> Verdict:
    if not doubts or verdict.quality == "bad":
        return verdict
    reasons, details = zip(*doubts, strict=True)
    return replace(verdict, quality="uncertain", reasons=verdict.reasons + reasons, detail="; ".join(details))


def _signs(state: State, reading: Reading, verdict: Verdict, missed: int) -> dict[str, bool]:
    """For each alarm that this reading bears on, whether it counts toward it."""
    signs = {"unusable": verdict.quality == "bad", "gaps": missed > 0}
    if verdict.quality != "bad" and "settling" not in verdict.reasons:
        signs["outliers"] = "t2" in verdict.reasons or "q" in verdict.reasons
        signs["frozen"] = reading.checksum == state.checksum
        if reading.product and not signs["outliers"]:
            for name, (low, high) in reading.product.specification.items():
                signs[f"specification:{name}"] = not low <= verdict.values[name] <= high
    return signs


def _without_specification(state: State) -> State:
    recent = {alarm: bits for alarm, bits in state.recent.items() if not alarm.startswith("specification:")}
    return replace(state, recent=recent, alarms=tuple(alarm for alarm in state.alarms if alarm in recent))


def _watched(
    state: State, signs: dict[str, bool], rule: Persistence
) -> tuple[dict[str, int], tuple[str, ...]]:
    if not (state.recent or any(signs.values())):
        return {}, ()
    window, recent = (1 << rule.readings) - 1, dict(state.recent)
    for alarm, sign in signs.items():
        recent[alarm] = (recent.get(alarm, 0) << 1 | sign) & window
    recent = {alarm: bits for alarm, bits in recent.items() if bits}
    needed = {alarm: rule.clear_at + 1 if alarm in state.alarms else rule.raise_at for alarm in recent}
    return recent, tuple(alarm for alarm, bits in recent.items() if bits.bit_count() >= needed[alarm])
