"""From the messages that arrived together to their verdicts, with one run of each model."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from milkwatch_edge.axis import Floats
from milkwatch_edge.connection import Message
from milkwatch_edge.model import Model
from milkwatch_edge.payload import Reading, decode
from milkwatch_edge.plant import Instrument
from milkwatch_edge.verdict import Verdict, bad

log = logging.getLogger(__name__)

# An exception that escaped would meet the same message after every restart, so none may.
FAILED = bad("internal", "milkwatch failed on this message; see the daemon's log")


def assess_batch(batch: Sequence[tuple[Instrument, Message]]) -> list[tuple[Reading, Verdict]]:
    """A reading and a verdict for each message, in the same order."""
    readings = [_decode(instrument, message) for instrument, message in batch]
    verdicts: dict[int, Verdict] = {}
    waiting: dict[Model, dict[int, Floats]] = defaultdict(dict)
    for row, reading in enumerate(readings):
        if isinstance(reading.spectrum, Verdict):
            verdicts[row] = reading.spectrum
        else:
            waiting[batch[row][0].model][row] = reading.spectrum
    for model, spectra in waiting.items():
        verdicts.update(zip(spectra, _assess(model, list(spectra.values())), strict=True))
    return [(reading, verdicts[row]) for row, reading in enumerate(readings)]


def _decode(instrument: Instrument, message: Message) -> Reading:
    try:
        return decode(instrument, message.topic, message.payload, message.received)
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
