"""Readers of the files that instruments write in their own formats."""

import numpy as np

from milkwatch_edge.axis import AxisError, checked
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.instruments import foss, jcamp, omnic, opus, spc
from milkwatch_edge.formats.instruments.scans import Scans, Unreadable
from milkwatch_edge.formats.text import text_lines

# Each has `FORMAT`, `recognises(content, name)` and `read(content)`. The most distinct signatures come first.
READERS = (opus, omnic, jcamp, foss, spc)


def read_scans(content: bytes, name: str, encoding: str | None = None) -> Scans | None:
    """The spectra in an instrument's file, or None if it is in no format known here.

    Raises InputError for a file that is damaged, or of a variant that cannot be read with certainty.
    """
    reader = next((reader for reader in READERS if reader.recognises(content, name)), None)
    if reader is None:
        return None
    try:
        with np.errstate(all="ignore"):  # a damaged field may overflow before a check refuses it
            scans: Scans = reader.read(text_lines(content, name, encoding) if reader is jcamp else content)
            checked(scans.axis)
    except (Unreadable, AxisError) as error:
        raise InputError(
            f"{name}: cannot read this {reader.FORMAT} file: {error}. "
            "Export it from the instrument's software as text (CSV) and give that instead"
        ) from None
    return scans
