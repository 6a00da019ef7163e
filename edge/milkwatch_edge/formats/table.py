"""Writing the plain table: a row for each spectrum, with its labels and then its channels."""

import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

import numpy as np
import orjson

from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.cells import Cell, write_rows


class PlainTable(NamedTuple):
    columns: Sequence[str]
    axis: Floats
    rows: Iterable[tuple[Sequence[Cell], Floats]]

    def write(self, file: TextIO) -> None:
        write_rows([[*self.columns, *self.axis.tolist()]], file)
        for cells, values in self.rows:
            print(
                *[_labels(cells)] * bool(cells), *[_channels(values)] * bool(values.size), sep=",", file=file
            )


def _labels(cells: Sequence[Cell]) -> str:
    line = io.StringIO()
    write_rows([cells], line)
    return line.getvalue().removesuffix("\n")


def _channels(values: Floats) -> str:
    """orjson writes the same digits as the csv module, over ten times as fast."""
    numbers = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    return numbers[1:-1].decode().replace("null", "")
