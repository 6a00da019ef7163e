"""The daemon's durable state: an outbox of undelivered messages, named values, receipts and the history.

Changes wait in memory until `commit` writes them all with one sync. A failed commit can be tried again.
"""

import logging
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from milkwatch_edge.config import HistoryConfig
from milkwatch_edge.formats.times import JumpResistantClock
from milkwatch_edge.store import schema
from milkwatch_edge.store.archive import Archive
from milkwatch_edge.store.folder import RestoreDetector, is_damage, verify, verify_files
from milkwatch_edge.store.history import History, Record
from milkwatch_edge.store.schema import FILE, Unwritable, checksum, file_errors, is_full

log = logging.getLogger(__name__)

CHECKPOINT_COMMITS = 200  # of single readings, these stay under the 2,500 pages at which SQLite steps in
SPARE_BYTES = 1 << 18  # within the file, for what a commit writes besides results
# Noting a delivery is not worth a sync of its own: at worst, a crash sends that result again.
DELIVERIES_SECONDS = 10.0
MOST_DELIVERIES = 2000
PRUNE_SECONDS = 600.0  # a quiet line's history must age too
OVERDUE_PRUNE_SECONDS = 0.2
WHILE_FAILING = "spectra wait at the broker until that is mended"


class OutboxMessage(NamedTuple):
    """A message that waits for the broker to take it."""

    number: int
    topic: str
    payload: bytes

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload)


class Store:
    """The open store. Any method may raise a StoreError, and `is_damage` tells whether it must be set aside."""

    @file_errors()
    def __init__(self, folder: Path, limits: HistoryConfig | None = None) -> None:
        self.failing = False  # whether the latest commit failed
        self.on_full_disk: Callable[[], None] = lambda: None  # called for each write that meets one
        self.receipt_changes: dict[int, int | None] = {}  # a checksum by packet identifier; None deletes
        self._enqueued: list[OutboxMessage] = []
        self._delivered: set[int] = set()
        self._values: dict[str, object] = {}
        self._values_pending = False
        self._commits = 0  # since the last checkpoint
        self._committed_at = time.monotonic()
        # New at every start, so that not even a store put back from a backup gives a uid twice.
        self._run = secrets.token_hex(6)
        self._uids = 0
        verify_files(folder)
        archive = Archive(folder)
        with ExitStack() as stack:
            # Closed after the database, as closing it drops SQLite's locks on the same file.
            (folder / FILE).touch(0o644)
            self._file = stack.enter_context((folder / FILE).open("r+b"))
            self._db = db = stack.enter_context(closing(schema.open_database(folder / FILE)))
            for row in db.execute("SELECT * FROM memory"):
                verify(*row)
            self._clock = JumpResistantClock(self.get("history time") or time.time())
            last = self.get("last reading") or 0
            self.history = History(db, archive, last, self._clock)
            self.history.limits = limits or HistoryConfig()
            query = "SELECT count(*), max(number), sum(length(topic) + length(payload)) FROM outbox"
            self._outbox_count, self.last_message, self._outbox_bytes = (
                int(each or 0) for each in db.execute(query).fetchone()
            )
            self._restore_detector = RestoreDetector(folder, self.get("identity"))
            self.restored = self._restore_detector.restored
            self._open = stack.pop_all()
        self.put("identity", self._restore_detector.identity)
        # A killed daemon may have left its last commit unsynced. With a change to write, the next one covers it.
        self.put("run", self._run)

    def new_uid(self) -> str:
        self._uids += 1
        return f"{self._run}-{self._uids}"

    def put(self, name: str, value: object, *, can_wait: bool = False) -> None:
        """Set a named value, as JSON; a named tuple by field name. One that `can_wait` causes no commit of its own."""
        self._values[name] = value
        self._values_pending |= not can_wait

    def delete(self, name: str) -> None:
        self.put(name, None)

    def get(self, name: str) -> Any:
        """A named value as JSON gives it back, or None."""
        if name in self._values:
            return orjson.loads(_json(self._values[name]))
        if not (row := self._db.execute("SELECT * FROM memory WHERE name = ?", (name,)).fetchone()):
            return None
        verify(*row)
        try:
            return orjson.loads(row[1])
        except orjson.JSONDecodeError:
            raise schema.Damaged(f"what it holds for {name!r} is not JSON") from None

    def cursor(self, name: str) -> Cursor:
        """An output's own place in the history, kept as the named value `name`."""
        return Cursor(self, name)

    def receipts(self) -> dict[int, int]:
        """The committed receipts: the checksum of a message, by its packet identifier."""
        return dict(self._db.execute("SELECT mid, checksum FROM receipts"))

    @property
    def undelivered(self) -> int:
        """How many committed messages are in the outbox."""
        return self._outbox_count - len(self._delivered)

    @property
    def uncommitted_messages(self) -> int:
        return len(self._enqueued)

    def enqueue(self, topic: str, payload: bytes) -> None:
        """Add a message to the outbox."""
        message = OutboxMessage(self.last_message + len(self._enqueued) + 1, topic, payload)
        self._enqueued.append(message)
        self._outbox_bytes += message.size

    def outbox(self, after: int, limit: int, except_topics: Collection[str] = ()) -> list[OutboxMessage]:
        """The next committed, undelivered messages, oldest first."""
        marks = ",".join("?" * len(except_topics))
        query = f"SELECT * FROM outbox WHERE number > ? AND topic NOT IN ({marks}) ORDER BY number"
        with closing(self._db.execute(query, (after, *except_topics))) as rows:
            waiting = list(islice((row for row in rows if row[0] not in self._delivered), limit))
        for _, topic, payload, stored in waiting:
            verify(topic, payload, stored)
        return [OutboxMessage(*row[:3]) for row in waiting]

    def mark_delivered(self, message: OutboxMessage) -> None:
        self._delivered.add(message.number)
        self._outbox_bytes -= message.size

    @property
    def pending(self) -> bool:
        """Whether anything must be committed before an input acknowledges what it has brought."""
        return self.failing or self._values_pending or bool(self._enqueued) or self.history.pending

    @property
    def commit_is_due(self) -> bool:
        waited = time.monotonic() - self._committed_at
        if self.pending or waited > (OVERDUE_PRUNE_SECONDS if self.history.overdue else PRUNE_SECONDS):
            return True
        return len(self._delivered) >= (1 if waited > DELIVERIES_SECONDS else MOST_DELIVERIES)

    def commit(self) -> None:
        """Write every change, and return once it is on the disk itself. Raises Unwritable, and then keeps them."""
        while True:
            try:
                return self._write()
            except (sqlite3.Error, OSError) as error:
                if is_damage(error):
                    raise
                if not (is_full(error) and self._make_room()):
                    self.failing = True
                    log.error("cannot write to the store: %s; %s", error, WHILE_FAILING)
                    raise Unwritable(str(error)) from None

    def checkpoint_if_due(self) -> None:
        """Move the WAL into the database file. Left to SQLite, that would hold up some reading's commit."""
        if self._commits >= CHECKPOINT_COMMITS:
            self._checkpoint()

    def close(self) -> None:
        self._open.close()

    def _write(self) -> None:
        self.put("last reading", self.history.last)
        self.put("history time", self._clock.now())
        values = {name: _json(value) for name, value in self._values.items() if value is not None}
        outbox = [(*each, checksum(each.topic, each.payload)) for each in self._enqueued]
        receipts = self.receipt_changes
        with self._db as db:
            schema.delete(db, "outbox", "number", list(self._delivered))
            schema.delete(db, "memory", "name", [name for name in self._values if name not in values])
            schema.delete(db, "receipts", "mid", [mid for mid in receipts if receipts[mid] is None])
            schema.insert(db, "outbox", outbox)
            schema.insert(db, "memory", [(*each, checksum(*each)) for each in values.items()])
            schema.insert(db, "receipts", [each for each in receipts.items() if each[1] is not None])
            self.history.write(2 * self._outbox_bytes)  # a page may be half empty
            self._preallocate()
        self._restore_detector.confirm()
        self.history.written()
        self._commits += 1
        self._committed_at = time.monotonic()
        self.last_message += len(self._enqueued)
        self._outbox_count += len(self._enqueued) - len(self._delivered)
        if self.failing:
            log.info("the store can be written again")
        self.failing = self._values_pending = False
        for changes in (self._enqueued, self._delivered, self._values, receipts):
            changes.clear()

    def _preallocate(self) -> None:
        """Preallocate the database file, so that a WAL checkpoint cannot fail on a full disk."""
        needed = sum(schema.sizes(self._db))
        size = os.fstat(self._file.fileno()).st_size
        if needed > size and hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(self._file.fileno(), size, needed - size)
            except OSError as error:  # not every file system can
                if is_full(error):
                    raise

    def _make_room(self) -> bool:
        """Free what can be freed on a full disk, and say whether another try is worthwhile.

        Deleting readings frees no disk, only room within the file.
        """
        log.warning("the disk is full, so the oldest history goes to make room for results")
        self.on_full_disk()
        had_wal = self._commits > 0
        self._checkpoint()
        if self.history.drop_oldest_spectra() or had_wal:
            return True
        # A result is written to the outbox and the history, with their indexes and half-empty pages.
        if schema.sizes(self._db)[1] < SPARE_BYTES + 8 * sum(message.size for message in self._enqueued):
            with suppress(sqlite3.OperationalError):
                with self._db:
                    dropped = self.history.drop_oldest_readings()
                self._commits += dropped
        return self._commits > 0

    def _checkpoint(self) -> None:
        """If it fails, the WAL keeps everything, and a commit reports the failing disk."""
        self._commits = 0
        with suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


class Cursor:
    """An output's place in the history: it has delivered every reading up to `position`.

    A new one starts at the latest reading. It is stored with the next commit, so a crash may repeat some readings.
    """

    def __init__(self, store: Store, name: str) -> None:
        self.history = store.history
        self._store = store
        self._name = name
        stored = store.get(name)
        self.advance(store.history.last if stored is None else stored)

    def read(self, limit: int, *, after: int | None = None) -> list[Record]:
        """The next committed readings, oldest first, after `position` unless told otherwise."""
        after = self.position if after is None else after
        return self.history.after(after, limit) if after < self.history.last else []

    def advance(self, position: int) -> None:
        self.position = self.history.cursors[self._name] = position
        self._store.put(self._name, position, can_wait=True)


def _json(value: object) -> bytes:
    return orjson.dumps(value, default=lambda record: record._asdict())
