"""The store's spectra with their lab values, as the plain table that `milkwatch train` takes."""

import sqlite3
from collections.abc import Iterator

import numpy as np
import orjson

from milkwatch_edge.axis import AxisError, alignment
from milkwatch_edge.cells import Cell, key, number
from milkwatch_edge.errors import InputError
from milkwatch_edge.history import Row, spectra
from milkwatch_edge.store import recall
from milkwatch_edge.times import format_time

LABELS = ("sample", "id", "time", "product", "quality")


def exported(
    db: sqlite3.Connection, instrument: str, product: str | None, everything: bool
) -> Iterator[list[Cell]]:
    """The header, then a row for each reading, on the axis of the latest one's model. `sample` is its uid."""

    def chosen() -> Iterator[tuple[Row, np.ndarray]]:
        return (
            pair for pair in spectra(db, instrument, not everything) if product in (None, pair[0].product)
        )

    models, names = dict[str | None, None](), dict[str, str]()
    for row, _ in chosen():
        models.pop(row.model, None)
        models[row.model] = None
        for name in orjson.loads(row.lab or b"{}"):
            names.setdefault(
                key(name), name if key(name) not in LABELS and np.isnan(number(name)) else f"lab {name}"
            )
    if not models:
        raise InputError(
            f"the store has no spectrum of {instrument!r}{' with lab values; try --all' * (not everything)}"
        )
    axis = recall(db, f"axis/{[*models][-1]}")
    try:
        aligned = {model: alignment(recall(db, f"axis/{model}"), axis) for model in models}
    except AxisError as error:
        raise InputError(
            f"these readings have models on different axes ({error}); choose with --product"
        ) from None
    yield [*LABELS, *names.values(), *axis]
    for row, values in chosen():
        lab = {key(name): value for name, value in orjson.loads(row.lab or b"{}").items()}
        labels = row.uid, row.id, format_time(row.time), row.product, orjson.loads(row.result)["quality"]
        yield [*labels, *map(lab.get, names), *(f"{value:.9g}" for value in aligned[row.model](values))]
