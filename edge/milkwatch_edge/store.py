"""The daemon's durable state: an outbox of undelivered messages, named values, receipts and the history.

Changes wait in memory until `commit` writes them all with one sync. A failed commit can be tried again.
"""

import errno
import logging
import secrets
import sqlite3
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from milkwatch_edge.archive import Archive
from milkwatch_edge.config import HistoryConfig
from milkwatch_edge.damage import Damaged, is_damage
from milkwatch_edge.history import History
from milkwatch_edge.receipts import Receipts
from milkwatch_edge.schema import FILE, delete, open_database

log = logging.getLogger(__name__)

CHECKPOINT_COMMITS = 200  # of single readings, these stay under the 2,500 pages at which SQLite steps in
LETTER_BYTES = 1100  # about the most that a result takes in the outbox


class Unwritable(Exception):
    """The disk does not take a commit."""


class Letter(NamedTuple):
    number: int
    topic: str
    payload: bytes


class Store:
    """`last` is the number of the latest committed letter. `times_full` counts the writes that met a full disk.

    Any method may raise an error that `is_damage`.
    """

    def __init__(self, folder: Path, limits: HistoryConfig | None = None) -> None:
        self._letters: list[Letter] = []
        self._delivered: set[int] = set()
        self._memories: dict[str, object] = {}
        self._commits = self.times_full = 0
        # New at every start, so that not even a store put back from a backup gives a uid twice.
        self._run, self._uids = secrets.token_hex(6), 0
        archive = Archive(folder)
        with ExitStack() as stack:
            self._db = db = stack.enter_context(closing(open_database(folder / FILE)))
            last_reading = self.recall("last reading") or 0
            self.history = History(db, archive, limits or HistoryConfig(), last_reading)
            self.receipts = Receipts(db.execute("SELECT mid, checksum FROM receipts"))
            self._stored: int
            self.last: int
            self._stored, self.last = db.execute(
                "SELECT count(*), coalesce(max(number), 0) FROM outbox"
            ).fetchone()
            stack.pop_all()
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
        self._letters.append(Letter(self.last + len(self._letters) + 1, topic, payload))

    def mark_delivered(self, number: int) -> None:
        self._delivered.add(number)

    def remember(self, name: str, value: object) -> None:
        """A named tuple is stored by field name."""
        self._memories[name] = value

    def forget(self, name: str) -> None:
        self._memories[name] = None

    def recall(self, name: str) -> Any:
        """The value as JSON gives it back, or None."""
        if name in self._memories:
            return orjson.loads(_json(self._memories[name]))
        row = self._db.execute("SELECT value FROM memory WHERE name = ?", (name,)).fetchone()
        try:
            return row and orjson.loads(row[0])
        except orjson.JSONDecodeError:
            raise Damaged(f"its value {name!r} is unreadable") from None

    def letters(self, after: int, limit: int, except_topics: Collection[str] = ()) -> list[Letter]:
        """The next committed, undelivered letters, oldest first."""
        query = (
            "SELECT number, topic, payload FROM outbox "
            f"WHERE number > ? AND topic NOT IN ({','.join('?' * len(except_topics))}) ORDER BY number"
        )
        with closing(self._db.execute(query, (after, *except_topics))) as rows:
            return list(islice((Letter(*row) for row in rows if row[0] not in self._delivered), limit))

    def commit(self) -> None:
        """Returns once the changes are on the disk itself. Raises Unwritable, and then keeps them."""
        while True:
            try:
                return self._write()
            except (sqlite3.Error, OSError) as error:
                if is_damage(error):
                    raise
                if not (_is_full(error) and self._make_room()):
                    raise Unwritable(str(error)) from None

    def tidy(self) -> None:
        """Fold the log into the file, if it is time. Left to SQLite, that would hold up some reading's commit."""
        if self._commits >= CHECKPOINT_COMMITS:
            self._checkpoint()

    def close(self) -> None:
        self._db.close()

    def _write(self) -> None:
        self.remember("last reading", self.history.last)
        memories = {name: None if value is None else _json(value) for name, value in self._memories.items()}
        with self._db:
            delete(self._db, "outbox", "number", list(self._delivered))
            self._db.executemany("INSERT OR REPLACE INTO outbox VALUES (?, ?, ?)", self._letters)
            self._update("memory", "name", memories)
            self._update("receipts", "mid", self.receipts.changes)
            self.history.write((self.undelivered + len(self._letters)) * LETTER_BYTES)
        self.history.written()
        self.receipts.changes.clear()
        self._commits += 1
        self.last += len(self._letters)
        self._stored += len(self._letters) - len(self._delivered)
        self._letters, self._delivered, self._memories = [], set(), {}

    def _update(self, table: str, key: str, changes: Mapping[Any, object]) -> None:
        """Of a table of keys and values. None deletes."""
        delete(self._db, table, key, [name for name, value in changes.items() if value is None])
        new = [change for change in changes.items() if change[1] is not None]
        self._db.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", new)

    def _make_room(self) -> bool:
        """Whether some history could go. Spectra go first, as deleting from the database takes room itself."""
        log.warning("the disk is full, so the oldest history goes to make room for results")
        self.times_full += 1
        freed = self.history.shed_spectra()
        self._checkpoint()
        with suppress(sqlite3.OperationalError):
            with self._db:
                shed = self.history.shed_readings()
            freed |= shed
        return freed

    def _checkpoint(self) -> None:
        self._commits = 0
        with suppress(
            sqlite3.OperationalError
        ):  # the log keeps everything, and a commit reports a failing disk
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _is_full(error: sqlite3.Error | OSError) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def _json(value: object) -> bytes:
    return orjson.dumps(value, default=lambda record: record._asdict())
