"""The store's record of readings, for matching lab results and for export, and its audit log."""

import heapq
import math
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from milkwatch_edge.arrays import Floats
from milkwatch_edge.config import HistoryConfig
from milkwatch_edge.formats.cells import key
from milkwatch_edge.formats.times import DAY, CautiousClock
from milkwatch_edge.store.archive import FOLDER, READINGS_PER_FILE, Archive, Filed, Shelf
from milkwatch_edge.store.schema import Damaged, delete, parse_json, sizes

PRUNED_AT_ONCE = 64  # on top of what a commit adds, so that no commit takes long
PRUNED_BETWEEN_LOOKS = 16  # at the size
PRUNE_EVERY = 32  # readings
READ_AT_ONCE = 256
PLAIN, TESTED = "lab IS NULL", "lab IS NOT NULL"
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

    def lab_values(self) -> dict[str, float]:
        """By the `key` of each name."""
        return {key(name): value for name, value in orjson.loads(self.lab or b"{}").items()}


class Entry(NamedTuple):
    time: float
    instrument: str | None
    kind: str
    detail: str


class History:
    """Changes wait in memory until the store commits, and `find` sees them meanwhile.

    `overdue` is whether the latest commit left readings that the limits do not allow. Readings numbered above
    `owed_after` are still to be delivered from here, so a full disk does not take them.
    """

    def __init__(
        self, db: sqlite3.Connection, archive: Archive, limits: HistoryConfig, last: int, clock: CautiousClock
    ) -> None:
        self._db, self._archive, self.limits, self.last = db, archive, limits, last
        self.owed_after = math.inf
        self._clock = clock
        archive.drop_after(last)
        self._rows: dict[int, Row] = {}
        self._spectra: list[Filed] = []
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
            self._spectra.append(Filed(row.number, row.uid, spectrum.astype("<f4").tobytes()))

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
            row[0]: _checked(row) for row in self._db.execute(query, [v for vs in asked.values() for v in vs])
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
        return [_checked(row) for row in self._db.execute(query, (number, limit))]

    def write(self, outbox_bytes: int) -> None:
        """Within the store's transaction. The outbox shares the file, but must not push the history out."""
        db = self._db
        self._archive.append(self._spectra)
        self._spectra = []
        db.executemany(
            "INSERT INTO readings VALUES (?,?,?,?,?,?,?,?,?,?,?) ON CONFLICT (number) DO UPDATE SET lab = excluded.lab",
            self._rows.values(),
        )
        self._keep_spectra([row for row in self._rows.values() if row.lab])
        for log, entries in self._entries.items():
            write_entries(db, log, entries)
        for instrument, axes in self._axes:
            self._write_axes(instrument, axes)
        self._unpruned += len(self._rows) or PRUNE_EVERY
        if self._unpruned >= PRUNE_EVERY:
            self._prune(2 * self._unpruned + PRUNED_AT_ONCE, self.limits.max_megabytes * 1e6 + outbox_bytes)
            self._unpruned = 0

    def written(self) -> None:
        self._rows, self._entries, self._axes = {}, {}, []

    def shed_spectra(self) -> bool:
        """Delete the oldest file of the archive, and say whether there was one."""
        if end := self._archive.drop_oldest():
            self._spectra = [each for each in self._spectra if each.number >= end]
        return bool(end)

    def shed_readings(self) -> bool:
        """Within a transaction: delete the oldest that have no lab values, and say whether there were any."""
        numbers = [number for number in self._oldest(PLAIN, READINGS_PER_FILE) if number <= self.owed_after]
        self._delete(numbers)
        return bool(numbers)

    def _keep_spectra(self, tested: list[Row]) -> None:
        """Copy them into the database, as they will outlive their files."""
        shelf = Shelf(self._archive.folder)
        for row in tested:
            if content := shelf.get(row.number, row.uid):
                self._db.execute("INSERT OR IGNORE INTO spectra VALUES (?, ?)", (row.number, content))

    def _write_axes(self, instrument: str, axes: Mapping[str, Floats]) -> None:
        rows = [(model, instrument, axis.astype("<f8").tobytes()) for model, axis in axes.items()]
        retire = "UPDATE axes SET last_reading = ? WHERE instrument = ? AND last_reading IS NULL"
        self._db.execute(retire, [self.last, instrument])
        self._db.executemany("INSERT OR REPLACE INTO axes VALUES (?, ?, NULL, ?)", rows)
        oldest = "coalesce((SELECT min(number) FROM readings), ?)"
        self._db.execute(f"DELETE FROM axes WHERE last_reading < {oldest}", [self.last + 1])

    def _prune(self, most: int, room: float) -> None:
        now, limits = self._clock.now(), self.limits
        old = self._expired(PLAIN, now, limits.max_days, most)
        old += self._expired(TESTED, now, limits.max_days_with_lab, most)
        self._delete(old)
        for _ in range(most // PRUNED_BETWEEN_LOOKS):
            if not (excess := self._excess(room)):
                break
            self._delete(excess)
        self.overdue = len(old) >= most or bool(excess)

    def _excess(self, room: float) -> list[int]:
        """The next to go, while the history is too large. Those with lab values only while they outnumber the rest.

        If they never did, they would in the end leave no room for the readings that the lab has yet to answer.
        """
        first = self._first_plain()
        if sizes(self._db)[0] + self._archive.size_from(first) <= room:
            return []
        (with_lab,) = self._db.execute("SELECT with_lab FROM tally").fetchone()
        return self._oldest(TESTED if with_lab > self.last - first else PLAIN, PRUNED_BETWEEN_LOOKS)

    def _expired(self, kind: str, now: float, days: float, most: int) -> list[int]:
        """Of the oldest, up to the first that is within its age. One stamped in the future holds up no other."""
        query = f"SELECT number, received FROM readings WHERE {kind} ORDER BY number LIMIT ?"
        with closing(self._db.execute(query, [most])) as rows:
            leading = takewhile(lambda row: not now - days * DAY <= row[1] <= now + DAY, rows)
            return [number for number, received in leading if received < now]

    def _oldest(self, kind: str, count: int) -> list[int]:
        query = f"SELECT number FROM readings WHERE {kind} ORDER BY number LIMIT ?"
        return [number for (number,) in self._db.execute(query, [count])]

    def _first_plain(self) -> int:
        return min(self._oldest(PLAIN, 1), default=self.last + 1)

    def _delete(self, numbers: list[int]) -> None:
        if numbers:
            for table in ("readings", "spectra"):
                delete(self._db, table, "number", numbers)
            self._archive.drop_before(self._first_plain())


def spectra(
    db: sqlite3.Connection, state_dir: Path, instrument: str, with_lab: bool
) -> Iterator[tuple[Row, Floats]]:
    """Oldest first, with no query open between two of them.

    The plus sign keeps SQLite from an index whose rows it would have to sort, spectra and all.
    """
    query = (
        "SELECT readings.*, float32 FROM readings LEFT JOIN spectra USING (number) "
        f"WHERE +instrument = ? AND number > ? {f'AND {TESTED}' * with_lab} ORDER BY number LIMIT ?"
    )
    shelf, after = Shelf(state_dir / FOLDER), 0
    while page := db.execute(query, [instrument, after, READ_AT_ONCE]).fetchall():
        for *fields, kept in page:
            row = _checked(fields)
            if content := kept or shelf.get(row.number, row.uid):
                yield row, np.frombuffer(content, "<f4")
        after = row.number


def _checked(fields: Sequence[Any]) -> Row:
    """A row from the database. Raises Damaged unless its JSON can be parsed by whoever gets it."""
    row = Row(*fields)
    owner = f"reading {row.number}"
    for content in (row.result, row.scores, row.lab or b"{}"):
        if not isinstance(parse_json(content, owner), dict):
            raise Damaged(f"what it holds for {owner} is not a JSON object")
    return row


def axis_of(db: sqlite3.Connection, model: str | None) -> Floats:
    return np.frombuffer(db.execute("SELECT float64 FROM axes WHERE model = ?", [model]).fetchone()[0], "<f8")


def write_entries(db: sqlite3.Connection, log: Log, entries: list[Entry]) -> None:
    db.executemany(f"INSERT INTO {log} VALUES (NULL, ?, ?, ?, ?)", entries)
    db.execute(f"DELETE FROM {log} WHERE number <= (SELECT max(number) FROM {log}) - {LOG_ENTRIES[log]}")


def audit_log(db: sqlite3.Connection) -> Iterator[Entry]:
    query = "SELECT time, instrument, kind, detail FROM {} ORDER BY number"
    logs = (map(Entry._make, db.execute(query.format(log))) for log in LOG_ENTRIES)
    return heapq.merge(*logs, key=lambda entry: entry.time)
