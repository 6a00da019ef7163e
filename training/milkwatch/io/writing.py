"""Writing the plain table."""

from pathlib import Path
from typing import TextIO

from milkwatch.columns import has
from milkwatch.data.spectra import Spectra
from milkwatch_edge.formats.files import PLAIN_TABLE, Output
from milkwatch_edge.formats.table import PlainTable


def save_table(spectra: Spectra, path: Path) -> Path:
    with Output(path, PLAIN_TABLE).open_text() as file:
        write_table(spectra, file)
    return path


def write_table(spectra: Spectra, file: TextIO) -> None:
    """The plain table, which reads back to the same axis, values and columns. Open `file` as UTF-8."""
    columns = dict(spectra.columns)
    if spectra.simulated and not has(spectra, "simulated"):
        columns["simulated"] = ["true"] * len(spectra)
    rows = ((cells, values) for values, *cells in zip(spectra.values, *columns.values(), strict=True))
    PlainTable(list(columns), spectra.axis, rows).write(file)
