"""The store's spectra with their lab values, as the plain table that `milkwatch train` takes."""

import logging
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

import orjson

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError, alignment
from milkwatch_edge.config import CONTROL
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import Cell, key
from milkwatch_edge.formats.files import Kind
from milkwatch_edge.formats.table import PlainTable
from milkwatch_edge.formats.times import format_time
from milkwatch_edge.store.history import Row, axis_of, spectra

log = logging.getLogger(__name__)

LABELS = ("sample", "id", "time", "product", "quality")
RESERVED = (*LABELS, "simulated")
LIKE_A_CHANNEL = re.compile(r"\W*\d")
HEADER_START = f"{','.join(LABELS)},".encode()
EXPORT = Kind("export", lambda file: file.read(len(HEADER_START)) == HEADER_START)


def exported(
    db: sqlite3.Connection, state_dir: Path, instrument: str, product: str | None, everything: bool
) -> PlainTable:
    """A row for each reading, on the axis of the latest one's model. `sample` is its uid."""

    def chosen() -> Iterator[tuple[Row, Floats]]:
        return (
            pair
            for pair in spectra(db, state_dir, instrument, not everything)
            if product in (None, pair[0].product)
        )

    models, names, latest = Counter[str | None](), dict[str, str](), None
    last = 0
    for row, _ in chosen():
        models[latest := row.model] += 1
        last = row.number
        names |= {key(name): name for name in orjson.loads(row.lab or b"{}")}
    if not models:
        place = f"{instrument!r}{f' for the product {product!r}' * bool(product)}"
        raise InputError(
            f"the store has no spectrum of {place}{' with lab values; try --all' * (not everything)}"
        )
    axis, aligned = axis_of(db, latest), {}
    for model, count in models.items():
        try:
            aligned[model] = alignment(axis_of(db, model), axis)
        except AxisError as error:
            log.warning(
                "%d readings of %s are left out, as they do not fit %s: %s", count, model, latest, error
            )
    db.rollback()
    rows = (
        (_cells(row, names), aligned[row.model](values).astype("f4"))
        for row, values in takewhile(lambda pair: pair[0].number <= last, chosen())
        if row.model in aligned
    )
    return PlainTable([*LABELS, *_headers(names.values())], axis, rows)


def _cells(row: Row, names: Iterable[str]) -> list[Cell]:
    label, quality = row.id and CONTROL.sub(" ", row.id), orjson.loads(row.result)["quality"]
    return [row.uid, label, format_time(row.time), row.product, quality, *map(row.lab_values().get, names)]


def _headers(names: Iterable[str]) -> Iterator[str]:
    """The lab's names, changed where a reader would take one for a channel or for another column."""
    taken = set(RESERVED)
    for name in names:
        header = CONTROL.sub(" ", name).strip()
        while not header or key(header) in taken or LIKE_A_CHANNEL.match(header):
            header = f"lab {header} value"
        taken.add(key(header))
        yield header
