"""The store's record of readings, for matching lab results and for export, and its audit log."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from milkwatch_edge.axis import Floats
from milkwatch_edge.config import HistoryConfig

DAY = 86400.0
PRUNED_AT_ONCE = 64  # on top of what a commit adds, so that no commit takes long
PRUNE_EVERY = 32  # readings
AUDIT_ENTRIES = 50_000


class Row(NamedTuple):
    """`time` is the instrument's, or else `received`. `result` is the message as published.

    `scores` is JSON: the raw values of each model, the shadow's too, that may be scored on this reading.
    `lab` is JSON: the lab's values so far.
    """

    number: int
    instrument: str
    uid: str
    id: str | None
    time: float
    received: float
    product: str | None
    model: str | None
    result: bytes
    scores: bytes
    lab: bytes | None = None


class Entry(NamedTuple):
    time: float
    instrument: str | None
    kind: str
    detail: str


class History:
    """Changes wait in memory until the store commits, and `find` sees them meanwhile."""

    def __init__(self, db: sqlite3.Connection, limits: HistoryConfig, last: int) -> None:
        self._db, self.limits, self.last = db, limits, last
        self._rows: dict[int, Row] = {}
        self._spectra: list[tuple[int, bytes]] = []
        self._entries: list[Entry] = []
        self._unpruned = PRUNE_EVERY

    def add(self, row: Row, spectrum: Floats | None = None) -> None:
        """A new row, numbered after `last`, or an old one with new lab values."""
        self._rows[row.number], self.last = row, max(self.last, row.number)
        if spectrum is not None:
            self._spectra.append((row.number, spectrum.astype("<f4").tobytes()))

    def audit(self, instrument: str | None, kind: str, detail: str) -> None:
        self._entries.append(Entry(time.time(), instrument, kind, detail))

    def find(
        self, instrument: str, uid: str | None, label: str | None, span: tuple[float, float] | None
    ) -> list[Row]:
        """Up to three readings that match all that is given."""
        terms: dict[str, Sequence[object]] = {
            "instrument = ?": [instrument],
            "uid = ?": [uid],
            "id = ?": [label],
            "time BETWEEN ? AND ?": span or [None],
        }
        asked = {term: values for term, values in terms.items() if None not in values}
        query = f"SELECT * FROM readings WHERE {' AND '.join(asked)} LIMIT 3"
        stored = {
            row[0]: Row(*row) for row in self._db.execute(query, [v for vs in asked.values() for v in vs])
        }
        waiting = {
            number: row
            for number, row in self._rows.items()
            if row.instrument == instrument and uid in (None, row.uid) and label in (None, row.id)
            if span is None or span[0] <= row.time <= span[1]
        }
        return list((stored | waiting).values())[:3]

    def after(self, number: int, limit: int) -> list[Row]:
        """The next committed readings, oldest first."""
        query = "SELECT * FROM readings WHERE number > ? ORDER BY number LIMIT ?"
        return [Row(*row) for row in self._db.execute(query, (number, limit))]

    def write(self) -> None:
        """Within the store's transaction."""
        self._db.executemany(
            "INSERT OR REPLACE INTO readings VALUES (?,?,?,?,?,?,?,?,?,?,?)", self._rows.values()
        )
        self._db.executemany("INSERT OR REPLACE INTO spectra VALUES (?, ?)", self._spectra)
        if self._entries:
            self._db.executemany("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?)", self._entries)
            self._db.execute(
                "DELETE FROM audit WHERE number <= (SELECT max(number) FROM audit) - ?", [AUDIT_ENTRIES]
            )
        self._unpruned += len(self._rows) or PRUNE_EVERY
        if self._unpruned >= PRUNE_EVERY:
            self._prune(2 * self._unpruned + PRUNED_AT_ONCE)
            self._unpruned = 0

    def written(self) -> None:
        self._rows, self._spectra, self._entries = {}, [], []

    def _prune(self, most: int) -> None:
        """Oldest first. A reading with lab values lives longer, and makes room only once no other can."""
        used = (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")
        full = used > self.limits.max_megabytes * 1e6
        for kind, days in (("IS NULL", self.limits.max_days), ("IS NOT NULL", self.limits.max_days_with_lab)):
            query = f"SELECT number, received FROM readings WHERE lab {kind} ORDER BY number LIMIT ?"
            oldest = self._db.execute(query, [most]).fetchall()
            gone = [(number,) for number, received in oldest if full or received < time.time() - days * DAY]
            self._db.executemany("DELETE FROM readings WHERE number = ?", gone)
            self._db.executemany("DELETE FROM spectra WHERE number = ?", gone)
            full = full and not gone

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])


def spectra(db: sqlite3.Connection, instrument: str, with_lab: bool) -> Iterator[tuple[Row, Floats]]:
    query = "SELECT readings.*, float32 FROM readings JOIN spectra USING (number) WHERE instrument = ?"
    for *row, blob in db.execute(
        query + " AND lab IS NOT NULL" * with_lab + " ORDER BY number", [instrument]
    ):
        yield Row(*row), np.frombuffer(blob, "<f4")


def audit_log(db: sqlite3.Connection) -> Iterator[Entry]:
    return (
        Entry(*row) for row in db.execute("SELECT time, instrument, kind, detail FROM audit ORDER BY number")
    )
