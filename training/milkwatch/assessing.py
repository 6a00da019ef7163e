"""A model's verdicts on a table of spectra, by the same rules as the daemon's."""

import numpy as np

from milkwatch.spectra import Spectra
from milkwatch_edge.axis import AxisError, alignment
from milkwatch_edge.errors import InputError
from milkwatch_edge.model import Model
from milkwatch_edge.verdict import Verdict

ROWS_AT_ONCE = 256  # aligning copies each value up to four times


def assess(model: Model, spectra: Spectra) -> list[Verdict]:
    """One verdict for each row, once the spectra are on the model's axis."""
    try:
        align = alignment(spectra.axis, model.axis)
    except AxisError as error:
        raise InputError(f"{spectra.places[0]}: {error}; export the spectra on the model's axis") from None
    verdicts = []
    for start in range(0, len(spectra), ROWS_AT_ONCE):
        values = spectra.values[start : start + ROWS_AT_ONCE]
        # As on the line, an unreadable channel spoils its spectrum even where the model does not use it.
        verdicts += model.assess(np.where(np.isnan(values).any(axis=1, keepdims=True), np.nan, align(values)))
    return verdicts
