"""The store's record of readings, for matching lab results and for export, and its audit log."""

import heapq
import math
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import orjson

from milkwatch_edge.arrays import Floats
from milkwatch_edge.config import HistoryConfig
from milkwatch_edge.formats.cells import key
from milkwatch_edge.formats.times import DAY, JumpResistantClock
from milkwatch_edge.readings.result import Result
from milkwatch_edge.store.archive import FOLDER, READINGS_PER_FILE, Archive, SpectrumReader, StoredSpectrum
from milkwatch_edge.store.schema import Damaged, delete, read_only, sizes

PRUNED_AT_ONCE = 64  # on top of what a commit adds, so that no commit takes long
PRUNED_BETWEEN_LOOKS = 16  # at the size
PRUNE_EVERY = 32  # readings
READ_AT_ONCE = 256
COLUMNS = "number, result, product, scores, ifnull(lab, '{}')"
UNTESTED = "lab IS NULL"
TESTED = "lab IS NOT NULL"
# Entries kept. Notes on lab results have a table of their own, so that a flood of them erases no change.
Log = Literal["audit", "lab_notes"]
LOG_ENTRIES: dict[Log, int] = {"audit": 50_000, "lab_notes": 5_000}


class Record(NamedTuple):
    """A reading in the history. Its `number` rises by one with each reading, of whichever instrument."""

    number: int
    result: Result
    json: bytes  # the result as it is stored and published
    product: str | None  # by its name in the config
    scores: Mapping[str, Mapping[str, float]] = {}  # by model: the raw values that a lab result would test
    lab: Mapping[str, float] = {}  # the lab's values so far

    def lab_by_key(self) -> dict[str, float]:
        """The lab's values, by the `key` of each name."""
        return {key(name): value for name, value in self.lab.items()}

    def to_row(self) -> tuple[object, ...]:
        """The columns of the table `readings`."""
        result = self.result
        labels = self.number, result.instrument, result.uid, result.id, result.measured, result.received
        lab = orjson.dumps(self.lab) if self.lab else None
        return *labels, self.product, result.model, self.json, orjson.dumps(self.scores), lab

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        """From the COLUMNS of a row. Raises Damaged if they cannot be read."""
        number, json, product, *documents = row
        try:
            result = Result.from_json(json)
            scores, lab = (orjson.loads(document) for document in documents)
            return cls(number, result, json, product, scores={**scores}, lab={**lab})
        except ValueError, TypeError:
            raise Damaged(f"what it holds for reading {number} cannot be read") from None


class AuditEntry(NamedTuple):
    time: float
    instrument: str | None
    kind: str
    detail: str


class History:
    """The stored readings and audit log. Changes wait in memory until the store commits, and `find` sees them.

    `last` is the latest reading's number. `overdue` is whether the latest commit left readings that the limits do
    not allow. `cursors` has the position of each output's cursor: a full disk takes no reading that one still needs.
    """

    def __init__(
        self, db: sqlite3.Connection, archive: Archive, last: int, clock: JumpResistantClock
    ) -> None:
        self.limits = HistoryConfig()
        self.last = last
        self.overdue = False
        self.cursors: dict[str, int] = {}
        self._db = db
        self._archive = archive
        self._clock = clock
        self._records: dict[int, Record] = {}
        self._spectra: list[StoredSpectrum] = []
        self._entries: dict[Log, list[AuditEntry]] = {}
        self._axes: list[tuple[str, Mapping[str, Floats]]] = []
        self._unpruned = PRUNE_EVERY
        archive.drop_after(last)

    @property
    def pending(self) -> bool:
        """Whether any change waits for a commit."""
        return bool(self._records or self._entries or self._axes)

    def set_axes(self, instrument: str, axes: Mapping[str, Floats]) -> None:
        """Store the axes of the models that run from now on. Another's is kept until its last reading is gone."""
        self._axes.append((instrument, axes))

    def add(self, record: Record, spectrum: Floats | None = None) -> None:
        """Add a new record, numbered after `last`, or an old one with new lab values."""
        self._records[record.number] = record
        self.last = max(self.last, record.number)
        if spectrum is not None:
            float32 = spectrum.astype("<f4").tobytes()
            self._spectra.append(StoredSpectrum(record.number, record.result.uid, float32))

    def audit(self, instrument: str | None, kind: str, detail: str, log: Log = "audit") -> None:
        self._entries.setdefault(log, []).append(AuditEntry(time.time(), instrument, kind, detail))

    def find(
        self,
        instrument: str,
        *,
        uid: str | None = None,
        label: str | None = None,
        span: tuple[float, float] | None = None,
    ) -> list[Record]:
        """Up to three readings that match all that is given. `label` is the instrument's own id."""
        terms: dict[str, Sequence[object]] = {
            "instrument = ?": [instrument],
            "uid = ?": [uid],
            "id = ?": [label],
            "time BETWEEN ? AND ?": span or [None],
        }
        asked = {term: values for term, values in terms.items() if None not in values}
        query = f"SELECT {COLUMNS} FROM readings WHERE {' AND '.join(asked)} LIMIT 3"
        rows = self._db.execute(query, [value for values in asked.values() for value in values])
        found = {record.number: record for record in map(Record.from_row, rows)}
        for number, record in self._records.items():
            result = record.result
            named = uid in (None, result.uid) and label in (None, result.id)
            in_span = span is None or span[0] <= result.measured <= span[1]
            if result.instrument == instrument and named and in_span:
                found[number] = record
        return list(found.values())[:3]

    def after(self, number: int, limit: int) -> list[Record]:
        """The next committed readings, oldest first."""
        query = f"SELECT {COLUMNS} FROM readings WHERE number > ? ORDER BY number LIMIT ?"
        return list(map(Record.from_row, self._db.execute(query, (number, limit))))

    def write(self, outbox_bytes: int) -> None:
        """Write the changes, within the store's transaction. The outbox in the same file is not counted against it."""
        db = self._db
        self._archive.append(self._spectra)
        self._spectra = []
        db.executemany(
            "INSERT INTO readings VALUES (?,?,?,?,?,?,?,?,?,?,?) ON CONFLICT (number) DO UPDATE SET lab = excluded.lab",
            map(Record.to_row, self._records.values()),
        )
        self._keep_tested_spectra()
        for log, entries in self._entries.items():
            write_entries(db, log, entries)
        for instrument, axes in self._axes:
            self._write_axes(instrument, axes)
        self._unpruned += len(self._records) or PRUNE_EVERY
        if self._unpruned >= PRUNE_EVERY:
            self._prune(2 * self._unpruned + PRUNED_AT_ONCE, self.limits.max_megabytes * 1e6 + outbox_bytes)
            self._unpruned = 0

    def written(self) -> None:
        """Forget the changes, once the transaction has been committed."""
        self._records = {}
        self._entries = {}
        self._axes = []

    def drop_oldest_spectra(self) -> bool:
        """Delete the oldest file of the archive, and say whether there was one."""
        if end := self._archive.drop_oldest():
            self._spectra = [each for each in self._spectra if each.number >= end]
        return bool(end)

    def drop_oldest_readings(self) -> bool:
        """Within a transaction: delete the oldest that have no lab values, and say whether there were any."""
        slowest = min(self.cursors.values(), default=math.inf)
        numbers = [number for number in self._oldest(UNTESTED, READINGS_PER_FILE) if number <= slowest]
        self._delete(numbers)
        return bool(numbers)

    def _keep_tested_spectra(self) -> None:
        """Copy the spectra that have lab values into the database, as they will outlive their files."""
        reader = SpectrumReader(self._archive.folder)
        for record in self._records.values():
            if record.lab and (content := reader.get(record.number, record.result.uid)):
                self._db.execute("INSERT OR IGNORE INTO spectra VALUES (?, ?)", (record.number, content))

    def _write_axes(self, instrument: str, axes: Mapping[str, Floats]) -> None:
        rows = [(model, instrument, axis.astype("<f8").tobytes()) for model, axis in axes.items()]
        retire = "UPDATE axes SET last_reading = ? WHERE instrument = ? AND last_reading IS NULL"
        self._db.execute(retire, [self.last, instrument])
        self._db.executemany("INSERT OR REPLACE INTO axes VALUES (?, ?, NULL, ?)", rows)
        oldest = "coalesce((SELECT min(number) FROM readings), ?)"
        self._db.execute(f"DELETE FROM axes WHERE last_reading < {oldest}", [self.last + 1])

    def _prune(self, most: int, room: float) -> None:
        now = self._clock.now()
        old = self._expired(UNTESTED, now, self.limits.max_days, most)
        old += self._expired(TESTED, now, self.limits.max_days_with_lab, most)
        self._delete(old)
        for _ in range(most // PRUNED_BETWEEN_LOOKS):
            if not (excess := self._excess(room)):
                break
            self._delete(excess)
        self.overdue = len(old) >= most or bool(excess)

    def _excess(self, room: float) -> list[int]:
        """The next readings to delete, if the history is too large.

        Tested ones go while they outnumber the rest, or they would leave no room for those that await the lab.
        """
        first = self._first_untested()
        if sizes(self._db)[0] + self._archive.size_from(first) <= room:
            return []
        (with_lab,) = self._db.execute("SELECT with_lab FROM tally").fetchone()
        return self._oldest(TESTED if with_lab > self.last - first else UNTESTED, PRUNED_BETWEEN_LOOKS)

    def _expired(self, kind: str, now: float, days: float, most: int) -> list[int]:
        """The oldest readings, up to the first that is within its age. One stamped in the future holds up no other."""
        query = f"SELECT number, received FROM readings WHERE {kind} ORDER BY number LIMIT ?"
        with closing(self._db.execute(query, [most])) as rows:
            leading = takewhile(lambda row: not now - days * DAY <= row[1] <= now + DAY, rows)
            return [number for number, received in leading if received < now]

    def _oldest(self, kind: str, count: int) -> list[int]:
        query = f"SELECT number FROM readings WHERE {kind} ORDER BY number LIMIT ?"
        return [number for (number,) in self._db.execute(query, [count])]

    def _first_untested(self) -> int:
        return min(self._oldest(UNTESTED, 1), default=self.last + 1)

    def _delete(self, numbers: list[int]) -> None:
        if numbers:
            for table in ("readings", "spectra"):
                delete(self._db, table, "number", numbers)
            self._archive.drop_before(self._first_untested())


def read_results(state_dir: Path, numbers: Sequence[int]) -> list[Result]:
    """Those of these readings that are committed and not yet pruned, oldest first. Any thread may call it."""
    query = f"SELECT {COLUMNS} FROM readings WHERE number IN (SELECT value FROM json_each(?)) ORDER BY number"
    with read_only(state_dir) as db:
        return [Record.from_row(row).result for row in db.execute(query, [orjson.dumps(numbers).decode()])]


def read_spectra(
    db: sqlite3.Connection, state_dir: Path, instrument: str, *, tested_only: bool
) -> Iterator[tuple[Record, Floats]]:
    """An instrument's readings with their spectra, oldest first, with no query open between two of them."""
    # The plus sign keeps SQLite from an index whose rows it would have to sort, spectra and all.
    query = (
        f"SELECT {COLUMNS}, float32 FROM readings LEFT JOIN spectra USING (number) "
        f"WHERE +instrument = ? AND number > ? AND {TESTED if tested_only else 1} ORDER BY number LIMIT ?"
    )
    reader = SpectrumReader(state_dir / FOLDER)
    after = 0
    while rows := db.execute(query, [instrument, after, READ_AT_ONCE]).fetchall():
        for *columns, stored in rows:
            record = Record.from_row(columns)
            if content := stored or reader.get(record.number, record.result.uid):
                yield record, np.frombuffer(content, "<f4")
        after = record.number


def axis_of(db: sqlite3.Connection, model: str | None) -> Floats:
    return np.frombuffer(db.execute("SELECT float64 FROM axes WHERE model = ?", [model]).fetchone()[0], "<f8")


def write_entries(db: sqlite3.Connection, log: Log, entries: list[AuditEntry]) -> None:
    db.executemany(f"INSERT INTO {log} VALUES (NULL, ?, ?, ?, ?)", entries)
    db.execute(f"DELETE FROM {log} WHERE number <= (SELECT max(number) FROM {log}) - {LOG_ENTRIES[log]}")


def audit_log(db: sqlite3.Connection) -> Iterator[AuditEntry]:
    query = "SELECT time, instrument, kind, detail FROM {} ORDER BY number"
    logs = (map(AuditEntry._make, db.execute(query.format(log))) for log in LOG_ENTRIES)
    return heapq.merge(*logs, key=lambda entry: entry.time)
