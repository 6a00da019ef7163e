"""Writing the plain table."""

from typing import TextIO

from milkwatch.columns import has
from milkwatch.spectra import Spectra
from milkwatch_edge.cells import write_rows


def write_table(spectra: Spectra, file: TextIO) -> None:
    """The plain table, which reads back to the same axis, values and columns. Open `file` as UTF-8."""
    columns = dict(spectra.columns)
    if spectra.simulated and not has(spectra, "simulated"):
        columns["simulated"] = ["true"] * len(spectra)
    write_rows([[*columns, *spectra.axis.tolist()]], file)
    rows = zip(spectra.values, *columns.values(), strict=True)
    write_rows(([*cells, *values.tolist()] for values, *cells in rows), file)
