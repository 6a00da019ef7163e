"""The daemon's durable state: an outbox of undelivered messages, named values, receipts and the history.

Changes wait in memory until `commit` writes them all with one sync. A failed commit can be tried again.
"""

import errno
import logging
import os
import secrets
import sqlite3
import time
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from milkwatch_edge.config import HistoryConfig
from milkwatch_edge.formats.times import CautiousClock
from milkwatch_edge.mqtt.receipts import Receipts
from milkwatch_edge.store.archive import Archive
from milkwatch_edge.store.damage import is_damage, verify, verify_files
from milkwatch_edge.store.history import History
from milkwatch_edge.store.restore import Identity
from milkwatch_edge.store.schema import (
    FILE,
    FileError,
    checksum,
    delete,
    file_errors,
    insert,
    open_database,
    parse_json,
    sizes,
)

log = logging.getLogger(__name__)

CHECKPOINT_COMMITS = 200  # of single readings, these stay under the 2,500 pages at which SQLite steps in
SPARE_BYTES = 1 << 18  # within the file, for what a commit writes besides results


class Unwritable(Exception):
    """The disk does not take a commit."""


class Letter(NamedTuple):
    number: int
    topic: str
    payload: bytes

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload)


class Store:
    """`last` is the number of the latest committed letter. `times_full` counts the writes that met a full disk.

    Any method may raise an sqlite3.Error, and `is_damage` tells whether the store must be set aside.
    """

    @file_errors()
    def __init__(self, folder: Path, limits: HistoryConfig | None = None) -> None:
        self._letters: list[Letter] = []
        self._delivered: set[int] = set()
        self._memories: dict[str, object] = {}
        self._commits = self.times_full = 0
        # New at every start, so that not even a store put back from a backup gives a uid twice.
        self._run, self._uids = secrets.token_hex(6), 0
        verify_files(folder)
        archive = Archive(folder)
        with ExitStack() as stack:
            # Closed after the database, as closing it drops SQLite's locks on the same file.
            (folder / FILE).touch(0o644)
            self._file = stack.enter_context((folder / FILE).open("r+b"))
            self._db = db = stack.enter_context(closing(open_database(folder / FILE)))
            for row in db.execute("SELECT * FROM memory"):
                verify(*row)
            self._clock = CautiousClock(self.recall("history time") or time.time())
            last_reading = self.recall("last reading") or 0
            self.history = History(db, archive, limits or HistoryConfig(), last_reading, self._clock)
            self.receipts = Receipts(db.execute("SELECT mid, checksum FROM receipts"))
            query = "SELECT count(*), max(number), sum(length(topic) + length(payload)) FROM outbox"
            self._stored, self.last, self._bytes = (int(each or 0) for each in db.execute(query).fetchone())
            self.identity = Identity(folder, self.recall("identity"))
            self._open = stack.pop_all()
        self.remember("identity", self.identity.value)
        # A killed daemon may have left its last commit unsynced. With a change to write, the next one covers it.
        self.remember("run", self._run)

    @property
    def undelivered(self) -> int:
        return self._stored - len(self._delivered)

    @property
    def uncommitted_letters(self) -> int:
        return len(self._letters)

    @property
    def uncommitted_deliveries(self) -> int:
        return len(self._delivered)

    def new_uid(self) -> str:
        self._uids += 1
        return f"{self._run}-{self._uids}"

    def post(self, topic: str, payload: bytes) -> None:
        self._letters.append(letter := Letter(self.last + len(self._letters) + 1, topic, payload))
        self._bytes += letter.size

    def mark_delivered(self, letter: Letter) -> None:
        self._delivered.add(letter.number)
        self._bytes -= letter.size

    def remember(self, name: str, value: object) -> None:
        """A named tuple is stored by field name."""
        self._memories[name] = value

    def forget(self, name: str) -> None:
        self._memories[name] = None

    def recall(self, name: str) -> Any:
        """The value as JSON gives it back, or None."""
        if name in self._memories:
            return orjson.loads(_json(self._memories[name]))
        if not (row := self._db.execute("SELECT * FROM memory WHERE name = ?", (name,)).fetchone()):
            return None
        verify(*row)
        return parse_json(row[1], repr(name))

    def letters(self, after: int, limit: int, except_topics: Collection[str] = ()) -> list[Letter]:
        """The next committed, undelivered letters, oldest first."""
        query = (
            "SELECT * FROM outbox "
            f"WHERE number > ? AND topic NOT IN ({','.join('?' * len(except_topics))}) ORDER BY number"
        )
        with closing(self._db.execute(query, (after, *except_topics))) as rows:
            waiting = list(islice((row for row in rows if row[0] not in self._delivered), limit))
        for _, topic, payload, stored in waiting:
            verify(topic, payload, stored)
        return [Letter(*row[:3]) for row in waiting]

    def commit(self) -> None:
        """Returns once the changes are on the disk itself. Raises Unwritable, and then keeps them."""
        while True:
            try:
                return self._write()
            except (sqlite3.Error, OSError) as error:
                if is_damage(error):
                    raise
                if not (is_full(error) and self._make_room()):
                    raise Unwritable(str(error)) from None

    def fold_log(self) -> None:
        """Fold the log into the file, if it is time. Left to SQLite, that would hold up some reading's commit."""
        if self._commits >= CHECKPOINT_COMMITS:
            self._checkpoint()

    def close(self) -> None:
        self._open.close()

    def _write(self) -> None:
        self.remember("last reading", self.history.last)
        self.remember("history time", self._clock.now())
        memories = {name: _json(value) for name, value in self._memories.items() if value is not None}
        receipts, db = self.receipts.changes, self._db
        with db:
            delete(db, "outbox", "number", list(self._delivered))
            delete(db, "memory", "name", [name for name in self._memories if name not in memories])
            delete(db, "receipts", "mid", [mid for mid, content in receipts.items() if content is None])
            for table, rows in (
                ("outbox", [(*each, checksum(each.topic, each.payload)) for each in self._letters]),
                ("memory", [(*each, checksum(*each)) for each in memories.items()]),
                ("receipts", [each for each in receipts.items() if each[1] is not None]),
            ):
                insert(db, table, rows)
            self.history.write(2 * self._bytes)  # a page may be half empty
            self._reserve()
        self.identity.confirm()
        self.history.written()
        receipts.clear()
        self._commits += 1
        self.last += len(self._letters)
        self._stored += len(self._letters) - len(self._delivered)
        self._letters, self._delivered, self._memories = [], set(), {}

    def _reserve(self) -> None:
        """Room in the file for all that is in the log, which would block even a deletion if it could not be folded."""
        used, free = sizes(self._db)
        has = os.fstat(self._file.fileno()).st_size
        if used + free > has and hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(self._file.fileno(), has, used + free - has)
            except OSError as error:  # not every file system can
                if is_full(error):
                    raise

    def _make_room(self) -> bool:
        """Whether another try is worthwhile. Deleting readings frees no disk, only room within the file."""
        log.warning("the disk is full, so the oldest history goes to make room for results")
        self.times_full += 1
        folded = self._commits > 0
        self._checkpoint()
        if self.history.shed_spectra() or folded:
            return True
        # A result is written to the outbox and the history, with their indexes and half-empty pages.
        if sizes(self._db)[1] < SPARE_BYTES + 8 * sum(letter.size for letter in self._letters):
            with suppress(sqlite3.OperationalError):
                with self._db:
                    shed = self.history.shed_readings()
                self._commits += shed
        return self._commits > 0

    def _checkpoint(self) -> None:
        """If it fails, the log keeps everything, and a commit reports the failing disk."""
        self._commits = 0
        with suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def is_full(error: BaseException) -> bool:
    if isinstance(error, OSError | FileError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def _json(value: object) -> bytes:
    return orjson.dumps(value, default=lambda record: record._asdict())
