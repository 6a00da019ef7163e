"""The store's record of readings, for matching lab results and for export, and its audit log."""

import heapq
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from milkwatch_edge.axis import Floats
from milkwatch_edge.config import HistoryConfig

DAY = 86400.0
PRUNED_AT_ONCE = 64  # on top of what a commit adds, so that no commit takes long
PRUNED_BETWEEN_LOOKS = 16  # at the size
PRUNE_EVERY = 32  # readings
# Entries kept. Notes on lab results have a table of their own, so that a flood of them erases no change.
Log = Literal["audit", "lab_notes"]
LOG_ENTRIES: dict[Log, int] = {"audit": 50_000, "lab_notes": 5_000}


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
    """Changes wait in memory until the store commits, and `find` sees them meanwhile.

    `overdue` is whether the latest commit left readings that the limits do not allow.
    """

    def __init__(self, db: sqlite3.Connection, limits: HistoryConfig, last: int) -> None:
        self._db, self.limits, self.last = db, limits, last
        self._rows: dict[int, Row] = {}
        self._spectra: list[tuple[int, bytes]] = []
        self._entries: dict[Log, list[Entry]] = {}
        self._axes: list[tuple[str, Mapping[str, Floats]]] = []
        self._unpruned, self.overdue = PRUNE_EVERY, False

    def use(self, instrument: str, axes: Mapping[str, Floats]) -> None:
        """The models that run from now on. Another's axis is kept until all readings up to its last are gone."""
        self._axes.append((instrument, axes))

    def add(self, row: Row, spectrum: Floats | None = None) -> None:
        """A new row, numbered after `last`, or an old one with new lab values."""
        self._rows[row.number], self.last = row, max(self.last, row.number)
        if spectrum is not None:
            self._spectra.append((row.number, spectrum.astype("<f4").tobytes()))

    def audit(self, instrument: str | None, kind: str, detail: str, log: Log = "audit") -> None:
        self._entries.setdefault(log, []).append(Entry(time.time(), instrument, kind, detail))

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

    def write(self, outbox_bytes: int) -> None:
        """Within the store's transaction. The outbox shares the file, but must not push the history out."""
        db = self._db
        db.executemany(
            "INSERT INTO readings VALUES (?,?,?,?,?,?,?,?,?,?,?) ON CONFLICT (number) DO UPDATE SET lab = excluded.lab",
            self._rows.values(),
        )
        db.executemany("INSERT OR REPLACE INTO spectra VALUES (?, ?)", self._spectra)
        for log, entries in self._entries.items():
            db.executemany(f"INSERT INTO {log} VALUES (NULL, ?, ?, ?, ?)", entries)
            db.execute(
                f"DELETE FROM {log} WHERE number <= (SELECT max(number) FROM {log}) - {LOG_ENTRIES[log]}"
            )
        for instrument, axes in self._axes:
            self._write_axes(instrument, axes)
        self._unpruned += len(self._rows) or PRUNE_EVERY
        if self._unpruned >= PRUNE_EVERY:
            self._prune(2 * self._unpruned + PRUNED_AT_ONCE, self.limits.max_megabytes * 1e6 + outbox_bytes)
            self._unpruned = 0

    def written(self) -> None:
        self._rows, self._spectra, self._entries, self._axes = {}, [], {}, []

    def _write_axes(self, instrument: str, axes: Mapping[str, Floats]) -> None:
        rows = [(model, instrument, axis.astype("<f8").tobytes()) for model, axis in axes.items()]
        retire = "UPDATE axes SET last_reading = ? WHERE instrument = ? AND last_reading IS NULL"
        self._db.execute(retire, [self.last, instrument])
        self._db.executemany("INSERT OR REPLACE INTO axes VALUES (?, ?, NULL, ?)", rows)
        oldest = "coalesce((SELECT min(number) FROM readings), ?)"
        self._db.execute(f"DELETE FROM axes WHERE last_reading < {oldest}", [self.last + 1])

    def _prune(self, most: int, room: float) -> None:
        """Oldest first. Readings with lab values live longer, and make room only while they outnumber the rest.

        If they never did, they would in the end leave no room for the readings that the lab has yet to answer.
        """
        query = "SELECT number, received FROM readings WHERE lab IS {} ORDER BY number LIMIT ?"
        plain, tested = (
            self._db.execute(query.format(lab), [most]).fetchall() for lab in ("NULL", "NOT NULL")
        )
        now, limits = time.time(), self.limits
        old = [number for number, received in plain if received < now - limits.max_days * DAY]
        old += [number for number, received in tested if received < now - limits.max_days_with_lab * DAY]
        self._delete(old)
        (with_lab,) = self._db.execute("SELECT with_lab FROM tally").fetchone()
        spare = tested if not plain or with_lab > self.last - plain[0][0] else plain
        for start in range(0, len(spare), PRUNED_BETWEEN_LOOKS):
            if self._used() <= room:
                break
            self._delete([number for number, _ in spare[start : start + PRUNED_BETWEEN_LOOKS]])
        self.overdue = len(old) >= most or (bool(spare) and self._used() > room)

    def _delete(self, numbers: list[int]) -> None:
        for table in ("readings", "spectra"):
            self._db.executemany(f"DELETE FROM {table} WHERE number = ?", zip(numbers))

    def _used(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])


def spectra(db: sqlite3.Connection, instrument: str, with_lab: bool) -> Iterator[tuple[Row, Floats]]:
    """Oldest first. The plus sign keeps SQLite from an index whose rows it would have to sort, spectra and all."""
    query = "SELECT readings.*, float32 FROM readings CROSS JOIN spectra USING (number) WHERE +instrument = ?"
    for *row, blob in db.execute(
        query + " AND lab IS NOT NULL" * with_lab + " ORDER BY number", [instrument]
    ):
        yield Row(*row), np.frombuffer(blob, "<f4")


def axis_of(db: sqlite3.Connection, model: str | None) -> Floats:
    return np.frombuffer(db.execute("SELECT float64 FROM axes WHERE model = ?", [model]).fetchone()[0], "<f8")


def audit_log(db: sqlite3.Connection) -> Iterator[Entry]:
    query = "SELECT time, instrument, kind, detail FROM {} ORDER BY number"
    logs = (map(Entry._make, db.execute(query.format(log))) for log in LOG_ENTRIES)
    return heapq.merge(*logs, key=lambda entry: entry.time)
