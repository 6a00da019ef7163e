"""Writing the plain table."""

import io
from pathlib import Path
from typing import TextIO

import numpy as np
import orjson

from milkwatch.atomic import replacing
from milkwatch.columns import has
from milkwatch.spectra import Spectra
from milkwatch_edge.cells import write_rows


def save_table(spectra: Spectra, path: Path) -> Path:
    with replacing(path) as draft, draft.open("x", encoding="utf-8", newline="") as file:
        write_table(spectra, file)
    return path


def write_table(spectra: Spectra, file: TextIO) -> None:
    """The plain table, which reads back to the same axis, values and columns. Open `file` as UTF-8."""
    columns = dict(spectra.columns)
    if spectra.simulated and not has(spectra, "simulated"):
        columns["simulated"] = ["true"] * len(spectra)
    write_rows([[*columns, *spectra.axis.tolist()]], file)
    for values, *cells in zip(spectra.values, *columns.values(), strict=True):
        # orjson writes the same digits as the csv module, over ten times as fast.
        numbers = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
        parts = [_line(cells)] * bool(cells) + [numbers[1:-1].decode().replace("null", "")] * bool(
            values.size
        )
        print(*parts, sep=",", file=file)


def _line(cells: list[str]) -> str:
    line = io.StringIO()
    write_rows([cells], line)
    return line.getvalue().removesuffix("\n")
