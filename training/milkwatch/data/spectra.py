"""Spectra in memory, with the text that came with each, and their hashes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.axis import AxisUnit, Signal, alignment

ROWS_AT_ONCE = 256  # aligning copies each value up to four times
FINGERPRINT_DIGITS = 10


class Location(str):
    """Where a row came from, as text for messages: "milk.csv, line 12". A workbook's `path` names the sheet too."""

    __slots__ = ("line", "path")
    path: str
    line: int | None

    def __new__(cls, path: str, line: int | None = None, *, suffix: str = "") -> Self:
        location = super().__new__(cls, f"{path}{suffix}" if line is None else f"{path}, line {line}{suffix}")
        location.path = path
        location.line = line
        return location


@dataclass(frozen=True)
class Spectra:
    """Spectra on one axis. `values` is [rows, channels], with NaN where a cell could not be read.

    `columns` holds every other column as text. `places` says where each row came from.
    `origins` has the places of columns from another file, and `doubts` says why a column cannot be used; both are
    by the column's key. `unread` says why the row at a place has no spectrum. `formats` has an entry for each file.
    `notes` are for the user.
    """

    axis: Floats
    values: Floats
    places: Sequence[Location]
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unit: AxisUnit | None = None
    signal: Signal | None = None
    simulated: bool = False
    origins: Mapping[str, Sequence[Location]] = field(default_factory=dict)
    doubts: Mapping[str, str] = field(default_factory=dict)
    unread: Mapping[str, str] = field(default_factory=dict)
    formats: Sequence[str] = ()
    notes: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.values)

    def on_axis(self, axis: Floats) -> Self:
        """The spectra aligned to `axis`. As in the daemon, one NaN makes a whole row NaN, even outside `axis`."""
        if np.array_equal(self.axis, axis):
            return self
        align = alignment(self.axis, axis)
        values = np.empty((len(self), axis.size))
        for start in range(0, len(self), ROWS_AT_ONCE):
            values[start : start + ROWS_AT_ONCE] = align(self.values[start : start + ROWS_AT_ONCE])
        values[np.isnan(self.values).any(axis=1)] = np.nan
        return replace(self, axis=axis, values=values)

    def take(self, rows: Indices) -> Self:
        return replace(
            self,
            values=self.values[rows],
            places=[self.places[row] for row in rows],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            origins={name: [places[row] for row in rows] for name, places in self.origins.items()},
        )


def fingerprints(x: Floats) -> list[str]:
    """A short hash of each row of [N, channels] as float32, by which a card recognises its training rows."""
    with np.errstate(over="ignore"):
        return [hashlib.sha256(row.astype("<f4").tobytes()).hexdigest()[:FINGERPRINT_DIGITS] for row in x]


def data_hash(*arrays: ArrayLike) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, dtype="<f8").data)
    return digest.hexdigest()
