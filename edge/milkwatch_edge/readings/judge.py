"""Judging a reading: the model's verdict, corrected by the lab's feedback, with every doubt that the line casts."""

import zlib
from dataclasses import replace

from milkwatch_edge.correction.feedback import Feedback
from milkwatch_edge.model.verdict import Verdict
from milkwatch_edge.readings.assess import Assessment
from milkwatch_edge.readings.events import Doubt, Spectrum
from milkwatch_edge.readings.instrument import Instrument, Product
from milkwatch_edge.readings.result import Identified, Result
from milkwatch_edge.readings.state import State

RECENT_SPECTRA = 100  # different ones, among which a repeat is noticed
LATE = Doubt("late", "the spectrum has no time, and it waited at the broker")
SETTLING = Doubt("settling", "the line has only just been cleaned")
CONTRADICTED = "the lab keeps finding values far out of range"
FROZEN = Doubt("frozen", "the instrument has sent exactly this spectrum before")


def judge_reading(
    assessment: Assessment, state: State, *, instrument: Instrument, feedback: Feedback | None, uid: str
) -> tuple[Result, State]:
    """The reading's result, and the line's state after it."""
    spectrum = assessment.spectrum
    if state.cleaned and state.mode == "production":
        state = _settling(state, spectrum, instrument.config.settle_seconds)
    checksums = state.checksums
    repeated = False
    if not isinstance(spectrum.values, Verdict):
        checksum = zlib.crc32(spectrum.values.tobytes())
        if not (repeated := checksum in checksums):
            checksums = (*checksums[1 - RECENT_SPECTRA :], checksum)

    verdict = feedback.apply(assessment.verdict) if feedback else assessment.verdict
    if verdict.quality != "bad" and (doubts := _doubts(spectrum, state, instrument, repeated)):
        reasons, details = zip(*doubts, strict=True)
        verdict = replace(
            verdict,
            quality="uncertain",
            reasons=tuple(dict.fromkeys(verdict.reasons + reasons)),
            detail="; ".join(filter(None, (verdict.detail, *details))),
        )

    if assessment.product_name != state.judged_as and shows_product(verdict):
        state = state.specified_by(None)._replace(judged_as=assessment.product_name)
    if state.mode == "production":
        signs = _alarm_signs(verdict, assessment.product) | {"gaps": missed_before(spectrum, state) > 0}
        state = state.counting(signs, instrument.config.alarms)
    state = state._replace(seq=state.seq if spectrum.seq is None else spectrum.seq, checksums=checksums)
    result = _result(assessment, verdict, uid=uid, alarms=state.alarms)
    if feedback and (feedback.adjust or feedback.limits):
        result = result._replace(raw_values=assessment.verdict.values)
    return result, state


def missed_before(spectrum: Spectrum, state: State) -> int:
    """How many readings the instrument numbered that never came. A `seq` that falls is a restart or a repeat."""
    return 0 if spectrum.seq is None or state.seq is None else max(spectrum.seq - state.seq - 1, 0)


def shows_product(reading: Verdict | Result) -> bool:
    """Whether the reading tells what is in the line. An unusable one may have lost its own `product`."""
    return reading.quality != "bad" or "product" in reading.reasons


def _settling(state: State, spectrum: Spectrum, settle_seconds: float) -> State:
    """In a backlog, times of arrival say nothing, so the instrument's clock counts from its first reading."""
    resumed = spectrum.time if state.resumed is None else state.resumed
    elapsed = spectrum.arrival.time - state.since
    if spectrum.arrival.waited and spectrum.time is not None and resumed is not None:
        elapsed = spectrum.time - resumed
    return state._replace(resumed=resumed, cleaned=elapsed < settle_seconds)


def _doubts(spectrum: Spectrum, state: State, instrument: Instrument, repeated: bool) -> list[Doubt]:
    """Each reason to doubt a reading, whatever the model makes of its spectrum."""
    doubts = list(spectrum.doubts)
    if spectrum.arrival.waited and spectrum.time is None:
        doubts.append(LATE)
    if repeated:
        doubts.append(FROZEN)
    if state.cleaned:
        doubts.append(SETTLING)
    if state.refusals:
        doubts += [Doubt(reason, CONTRADICTED) for reason in state.contradicted]
    if state.in_doubt:
        uses_product = instrument.config.products and spectrum.product is None
        if fields := [field for field in state.in_doubt if field == "mode" or uses_product]:
            detail = f"the line's {' and '.join(fields)} may have changed unseen; publish the whole state"
            doubts.append(Doubt("state", detail))
    return doubts


def _alarm_signs(verdict: Verdict, product: Product | None) -> dict[str, bool]:
    """For each alarm that this verdict bears on, whether it counts toward it."""
    signs = {"unusable": verdict.quality == "bad"}
    if product and verdict.quality != "bad" and "settling" not in verdict.reasons:
        signs["outliers"] = "t2" in verdict.reasons or "q" in verdict.reasons
        signs["frozen"] = "frozen" in verdict.reasons
        if not signs["outliers"]:
            for name, (low, high) in product.config.specification.items():
                signs[f"specification:{name}"] = not low <= verdict.values[name] <= high
    return signs


def _result(assessment: Assessment, verdict: Verdict, *, uid: str, alarms: tuple[str, ...]) -> Result:
    spectrum = assessment.spectrum
    model = assessment.product.model if assessment.product else None
    limits = model.card.limits if model and verdict.quality != "bad" else None
    classes = None
    if model and (column := model.card.classes):
        found = verdict.classification
        classes = {column.name: Identified(found.label, found.probability)} if found else {}
    return Result(
        uid=uid,
        id=spectrum.id,
        instrument=spectrum.instrument,
        model=model.id if model else None,
        time=spectrum.time,
        received=spectrum.arrival.time,
        quality=verdict.quality,
        reasons=verdict.reasons,
        values=verdict.values,
        intervals=verdict.intervals,
        t2=verdict.t2,
        t2_limit=limits.t2 if limits else None,
        q=verdict.q,
        q_limit=limits.q if limits else None,
        classes=classes,
        product=assessment.product_name,
        alarms=alarms,
        seq=spectrum.seq,
        bands=verdict.bands,
        cause=verdict.cause,
        detail=verdict.detail,
    )
