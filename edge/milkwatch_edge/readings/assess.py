"""From the spectra that arrived together to their verdicts, with one run of each model."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Verdict, bad
from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.readings.payload import Reading, decode
from milkwatch_edge.readings.plant import Instrument
from milkwatch_edge.readings.state import State

log = logging.getLogger(__name__)

# An exception that escaped would meet the same message after every restart, so none may.
FAILED = bad("internal", "milkwatch failed on this message; see the daemon's log")


class Assessed(NamedTuple):
    reading: Reading
    verdict: Verdict
    shadow: Verdict | None


def assess_batch(batch: Sequence[tuple[Instrument, State, Message]]) -> list[Assessed]:
    """For each message, in the same order."""
    readings = [_decode(*each) for each in batch]
    verdicts: dict[tuple[int, bool], Verdict] = {}  # by row, and whether it is the shadow's
    waiting: dict[Model, dict[tuple[int, bool], Floats]] = defaultdict(dict)
    for row, ((_, state, _), reading) in enumerate(zip(batch, readings, strict=True)):
        if state.mode != "production":
            verdicts[row, False] = bad(state.mode, f"the line's state is {state.mode}")
        elif isinstance(reading.spectrum, Verdict):
            verdicts[row, False] = reading.spectrum
        elif product := reading.product:
            waiting[product.model][row, False] = reading.spectrum
            if product.shadow:
                waiting[product.shadow][row, True] = product.to_shadow(reading.spectrum)
    for model, spectra in waiting.items():
        verdicts.update(zip(spectra, _assess(model, list(spectra.values())), strict=True))
    return [
        Assessed(each, verdicts[row, False], verdicts.get((row, True))) for row, each in enumerate(readings)
    ]


def _decode(instrument: Instrument, state: State, message: Message) -> Reading:
    try:
        return decode(instrument, state.product, message.topic, message.payload, message.received)
    except Exception:
        log.exception("%s: cannot decode a message", instrument.name)
        return Reading(FAILED)


def _assess(model: Model, spectra: list[Floats]) -> list[Verdict]:
    try:
        return model.assess(np.array(spectra))
    except Exception:
        if len(spectra) > 1:
            return [_assess(model, [spectrum])[0] for spectrum in spectra]
        log.exception("%s failed on a spectrum", model.id)
        return [FAILED]
