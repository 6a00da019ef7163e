"""The store's spectra with their lab values, as the plain table that `milkwatch train` takes."""

import logging
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError, alignment
from milkwatch_edge.config import CONTROL
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import Cell, PlainTable, key
from milkwatch_edge.formats.files import Kind
from milkwatch_edge.formats.times import format_time
from milkwatch_edge.store.history import Record, axis_of, read_spectra

log = logging.getLogger(__name__)

LABELS = ("sample", "id", "time", "product", "quality")
RESERVED = (*LABELS, "simulated")
LIKE_A_CHANNEL = re.compile(r"\W*\d")
HEADER_START = f"{','.join(LABELS)},".encode()
EXPORT = Kind("export", lambda file: file.read(len(HEADER_START)) == HEADER_START)


def exported(
    db: sqlite3.Connection, state_dir: Path, instrument: str, *, product: str | None, tested_only: bool
) -> PlainTable:
    """A row for each reading, on the axis of the latest one's model. `sample` is its uid."""

    def chosen() -> Iterator[tuple[Record, Floats]]:
        stored = read_spectra(db, state_dir, instrument, tested_only=tested_only)
        return ((record, values) for record, values in stored if product in (None, record.product))

    models = Counter[str | None]()
    names: dict[str, str] = {}  # the lab's, by key
    for record, _ in chosen():
        models[record.result.model] += 1
        names |= {key(name): name for name in record.lab}
    if not models:
        which = f" for the product {product!r}" if product else ""
        advice = " with lab values; try --all" if tested_only else ""
        raise InputError(f"the store has no spectrum of {instrument!r}{which}{advice}")
    last = record.number
    latest = record.result.model
    axis = axis_of(db, latest)
    aligned = {}
    for model, count in models.items():
        try:
            aligned[model] = alignment(axis_of(db, model), axis)
        except AxisError as error:
            log.warning(f"{count} readings of {model} are left out, as they do not fit {latest}: {error}")
    db.rollback()
    rows = (
        (_cells(record, names), aligned[record.result.model](values).astype("f4"))
        for record, values in takewhile(lambda pair: pair[0].number <= last, chosen())
        if record.result.model in aligned
    )
    return PlainTable([*LABELS, *_headers(names.values())], axis, rows)


def _cells(record: Record, keys: Iterable[str]) -> list[Cell]:
    result = record.result
    label = result.id and CONTROL.sub(" ", result.id)
    lab_values = map(record.lab_by_key().get, keys)
    return [result.uid, label, format_time(result.measured), record.product, result.quality, *lab_values]


def _headers(names: Iterable[str]) -> Iterator[str]:
    """The lab's names, changed where a reader would take one for a channel or for another column."""
    taken = set(RESERVED)
    for name in names:
        header = CONTROL.sub(" ", name).strip()
        while not header or key(header) in taken or LIKE_A_CHANNEL.match(header):
            header = f"lab {header} value"
        taken.add(key(header))
        yield header
