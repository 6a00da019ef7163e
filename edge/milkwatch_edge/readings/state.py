"""What an instrument remembers, and the one pure function that advances it.

`step` takes an event and gives outputs. The loop commits the new state and those outputs together.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

from milkwatch_edge.config import Persistence
from milkwatch_edge.correction.feedback import Feedback
from milkwatch_edge.model.verdict import Verdict
from milkwatch_edge.readings.notices import Mode, Switch
from milkwatch_edge.readings.payload import Reading
from milkwatch_edge.readings.plant import Instrument, Product
from milkwatch_edge.readings.result import Result

LATE = ("late", "the spectrum has no time, and it waited at the broker")
SETTLING = ("settling", "the line has only just been cleaned")
FROZEN = ("frozen", "the instrument has sent exactly this spectrum before")
STATE_FIELDS = ("mode", "product")
RECENT_SPECTRA = 100  # different ones, among which a repeat is noticed


class State(NamedTuple):
    """What an instrument remembers across restarts. It is stored as JSON by field name."""

    seq: int | None = None
    mode: Mode = "production"
    product: str | None = None  # as the PLC gave it
    in_doubt: tuple[str, ...] = ()  # those of `mode` and `product` that may have changed unseen
    since: float = 0.0  # when the mode began, or 0 if it never changed
    cleaned: bool = False  # whether the line has yet to settle after cleaning
    resumed: float | None = None  # the instrument's time of its first reading after cleaning
    judged_as: str | None = None  # the product of the latest reading
    checksums: tuple[int, ...] = ()  # of the recent spectra, oldest first
    recent: Mapping[str, int] = {}  # for each alarm, a bit for each of the last readings
    alarms: tuple[str, ...] = ()  # those that are raised

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Other names are left out: a row saved from a damaged store has missed any migration."""
        fields: dict[str, Any] = {name: value for name, value in stored.items() if name in cls._fields}
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**fields)


class Spectrum(NamedTuple):
    """The event of a spectrum's arrival, with the model's verdict on it and the lab's on the model."""

    instrument: Instrument
    uid: str
    received: float
    waited: bool
    reading: Reading
    verdict: Verdict
    feedback: Feedback | None = None


class Switched(NamedTuple):
    """The event of a state message. `switch` is None if it could not be read."""

    switch: Switch | None
    received: float


class Reloaded(NamedTuple):
    instrument: Instrument


class ClockStepped(NamedTuple):
    """The event of the wall clock being set, by that many seconds."""

    seconds: float


class Gap(NamedTuple):
    """Readings that the instrument numbered but that never came."""

    missed: int


def step(
    state: State, event: Spectrum | Switched | Reloaded | ClockStepped
) -> tuple[State, list[Result | Gap]]:
    if isinstance(event, Switched):
        return _switched(state, event), []
    if isinstance(event, Reloaded):
        return _specified_by(event.instrument.product(state.judged_as or state.product), state), []
    if isinstance(event, ClockStepped):
        return state._replace(since=state.since and state.since + event.seconds), []
    reading, feedback = event.reading, event.feedback
    # A number that falls is an instrument that started again, or sent a reading twice.
    missed = 0 if reading.seq is None or state.seq is None else max(reading.seq - state.seq - 1, 0)
    if state.cleaned and state.mode == "production":
        state = _settling(state, event)
    checksum, checksums = reading.checksum, state.checksums
    repeated = checksum in checksums
    if checksum is not None and not repeated:
        checksums = (*checksums[1 - RECENT_SPECTRA :], checksum)
    verdict = feedback.applied(event.verdict) if feedback else event.verdict
    verdict = _doubted(verdict, _doubts(state, event, repeated))

    if reading.product_name != state.judged_as and shows_product(verdict):
        state = _specified_by(None, state)._replace(judged_as=reading.product_name)
    signs = _signs(reading, verdict, missed, repeated) if state.mode == "production" else {}
    recent, alarms = _watched(state, signs, event.instrument.config.alarms)
    seq = state.seq if reading.seq is None else reading.seq
    state = state._replace(seq=seq, checksums=checksums, recent=recent, alarms=alarms)
    raw = event.verdict.values if feedback and (feedback.adjust or feedback.limits) else None
    result = Result(event.instrument, event.uid, event.received, reading, verdict, raw, alarms)
    return state, [Gap(missed), result] if missed else [result]


def shows_product(verdict: Verdict) -> bool:
    """Whether the reading tells what is in the line. An unusable one may have lost its own `product`."""
    return verdict.quality != "bad" or "product" in verdict.reasons


def _switched(state: State, event: Switched) -> State:
    if not (switch := event.switch):
        return state._replace(in_doubt=STATE_FIELDS)
    given = set()
    if switch.mode:
        given.add("mode")
        if switch.mode != state.mode:
            state = State(
                seq=state.seq,
                mode=switch.mode,
                product=state.product,
                in_doubt=state.in_doubt,
                since=event.received,
                cleaned=state.cleaned or switch.mode == "cleaning",
                checksums=state.checksums,
            )
    if "product" in switch.model_fields_set:
        given.add("product")
        if switch.product != state.product:
            state = _specified_by(None, state)._replace(product=switch.product, judged_as=switch.product)
    return state._replace(in_doubt=tuple(field for field in state.in_doubt if field not in given))


def _doubts(state: State, event: Spectrum, repeated: bool) -> list[tuple[str, str]]:
    """Each reason, with its detail, to doubt a reading whatever the model makes of its spectrum."""
    reading = event.reading
    doubts = list(reading.doubts)
    if event.waited and reading.time is None:
        doubts.append(LATE)
    if repeated:
        doubts.append(FROZEN)
    if state.cleaned:
        doubts.append(SETTLING)
    if state.in_doubt:
        uses_product = event.instrument.config.products and not reading.names_product
        if fields := [field for field in state.in_doubt if field == "mode" or uses_product]:
            detail = f"the line's {' and '.join(fields)} may have changed unseen; publish the whole state"
            doubts.append(("state", detail))
    return doubts


def _settling(state: State, event: Spectrum) -> State:
    """In a backlog, times of arrival say nothing, so the instrument's clock counts from its first reading."""
    time = event.reading.time
    resumed = time if state.resumed is None else state.resumed
    elapsed = event.received - state.since
    if event.waited and time is not None and resumed is not None:
        elapsed = time - resumed
    return state._replace(resumed=resumed, cleaned=elapsed < event.instrument.config.settle_seconds)


def _doubted(verdict: Verdict, doubts: list[tuple[str, str]]) -> Verdict:
    if not doubts or verdict.quality == "bad":
        return verdict
    reasons, details = zip(*doubts, strict=True)
    return replace(verdict, quality="uncertain", reasons=verdict.reasons + reasons, detail="; ".join(details))


def _signs(reading: Reading, verdict: Verdict, missed: int, repeated: bool) -> dict[str, bool]:
    """For each alarm that this reading bears on, whether it counts toward it."""
    signs = {"unusable": verdict.quality == "bad", "gaps": missed > 0}
    if verdict.quality != "bad" and "settling" not in verdict.reasons:
        signs["outliers"] = "t2" in verdict.reasons or "q" in verdict.reasons
        signs["frozen"] = repeated
        if reading.product and not signs["outliers"]:
            for name, (low, high) in reading.product.specification.items():
                signs[f"specification:{name}"] = not low <= verdict.values[name] <= high
    return signs


def _specified_by(product: Product | None, state: State) -> State:
    """Without the alarms of any specification that this product does not have."""
    known = {f"specification:{name}" for name in (product.specification if product else ())}
    recent = {
        alarm: bits
        for alarm, bits in state.recent.items()
        if alarm in known or not alarm.startswith("specification:")
    }
    return state._replace(recent=recent, alarms=tuple(alarm for alarm in state.alarms if alarm in recent))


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
