"""The model's verdict on each spectrum of a batch: choose its product, align it, and run each model once."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Verdict, bad
from milkwatch_edge.readings.events import Spectrum
from milkwatch_edge.readings.instrument import Instrument, Product
from milkwatch_edge.readings.state import State

log = logging.getLogger(__name__)

# An exception that escaped would meet the same spectrum after every restart, so none may.
INTERNAL = bad("internal", "milkwatch failed on this message; see the daemon's log")
NO_PRODUCT = bad("product", "neither the spectrum nor the line's state names a product that the config has")


@dataclass(slots=True)
class Assessment:
    """What the models make of a spectrum."""

    spectrum: Spectrum
    product_name: str | None  # the spectrum's own, or else the line's
    product: Product | None  # None if the config has none of that name
    aligned: Floats | None = None  # [channels], on the model's axis
    verdict: Verdict = INTERNAL  # until its model has run
    shadow: Verdict | None = None


def assess(batch: Sequence[tuple[Instrument, State, Spectrum]]) -> list[Assessment]:
    """An assessment of each spectrum, in the same order."""
    assessments = []
    inputs: dict[Model, dict[tuple[int, str], Floats]] = defaultdict(dict)  # by row and role
    for row, (instrument, state, spectrum) in enumerate(batch):
        name = state.product if spectrum.product is None else spectrum.product or None
        product = instrument.product(name)
        aligned = _aligned(spectrum, state, product)
        if isinstance(aligned, Verdict):
            assessments.append(Assessment(spectrum, name, product, verdict=aligned))
        elif product:
            assessments.append(Assessment(spectrum, name, product, aligned=aligned))
            inputs[product.model][row, "active"] = aligned
            if product.shadow:
                inputs[product.shadow][row, "shadow"] = product.to_shadow(aligned)
    for model, spectra in inputs.items():
        for (row, role), verdict in zip(spectra, _run(model, list(spectra.values())), strict=True):
            if role == "active":
                assessments[row].verdict = verdict
            else:
                assessments[row].shadow = verdict
    return assessments


def _aligned(spectrum: Spectrum, state: State, product: Product | None) -> Floats | Verdict:
    """The spectrum on its model's axis, or else the `bad` verdict that says why no model is run on it."""
    if state.mode != "production":
        return bad(state.mode, f"the line's state is {state.mode}")
    if isinstance(spectrum.values, Verdict):
        return spectrum.values
    if not product:
        return NO_PRODUCT
    try:
        aligned = product.align(spectrum.values, spectrum.axis)
    except AxisError as error:
        return bad("axis", str(error))
    except Exception:
        log.exception("%s: cannot align a spectrum", spectrum.instrument)
        return INTERNAL
    # The model refuses what it sees itself, but alignment may have left the faulty channel out.
    if aligned is not spectrum.values and not np.isfinite(spectrum.values).all():
        return bad("non_finite", "the spectrum holds NaN or infinity")
    return aligned


def _run(model: Model, spectra: list[Floats]) -> list[Verdict]:
    """If the batch fails, each spectrum is run alone, so that one fault costs one reading."""
    try:
        return model.assess(np.array(spectra))
    except Exception:
        if len(spectra) > 1:
            return [_run(model, [spectrum])[0] for spectrum in spectra]
        log.exception("%s failed on a spectrum", model.id)
        return [INTERNAL]
