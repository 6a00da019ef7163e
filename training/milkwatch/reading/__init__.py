"""Files in, `Spectra` out. Every command reads its spectra here."""

from collections.abc import Sequence
from pathlib import Path

from milkwatch.reading.combine import combine
from milkwatch.reading.rows import numbered_rows
from milkwatch.reading.table import read_table
from milkwatch.spectra import Spectra
from milkwatch_edge.errors import InputError

__all__ = ["read_spectra"]


def read_spectra(paths: Sequence[Path]) -> Spectra:
    """The rows of one or more plain tables, in the order given."""
    if not paths:
        raise InputError("no file was given; name at least one table of spectra")
    return combine([(str(path), read_table(str(path), numbered_rows(Path(path)))) for path in paths])
