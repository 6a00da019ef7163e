"""The daemon's durable state: an outbox of undelivered messages and a memory of named values, in SQLite.

Changes wait in memory until `commit` writes them all with one sync. A failed commit can be tried again.
"""

import fcntl
import secrets
import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from milkwatch_edge.errors import InputError

# Entry N takes a store from version N to N + 1. Add to the end; never edit an entry.
MIGRATIONS = (
    """
    CREATE TABLE outbox (number INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE memory (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    """,
)
FILE = "milkwatch.db"


class Letter(NamedTuple):
    number: int
    topic: str
    payload: bytes


class Store:
    """Holds a lock on its folder while it is open. `last` is the number of the latest committed letter."""

    def __init__(self, folder: Path) -> None:
        self._letters: list[Letter] = []
        self._delivered: set[int] = set()
        self._memories: dict[str, object] = {}
        # New at every start, so that not even a store put back from a backup gives a uid twice.
        self._run, self._uids = secrets.token_hex(6), 0
        try:
            folder.mkdir(mode=0o750, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("ab")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._db = _open(folder / FILE)
            query = "SELECT count(*), coalesce(max(number), 0) FROM outbox"
            self._stored: int
            self.last: int
            self._stored, self.last = self._db.execute(query).fetchone()
            # A killed daemon may have left its last commit unsynced. This sync covers that too.
            self.remember("run", self._run)
            self.commit()
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"{folder}: another daemon is using this state_dir; give each its own") from None
        except OSError as error:
            raise InputError(f"{folder}: cannot use this state_dir: {error.strerror}") from None
        except sqlite3.Error as error:
            raise InputError(
                f"{folder / FILE}: cannot open the store: {error}; check the disk, or move a damaged store aside"
            ) from None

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
        self._memories[name] = value

    def recall(self, name: str) -> Any:
        """The committed value as JSON gives it back, or None."""
        row = self._db.execute("SELECT value FROM memory WHERE name = ?", (name,)).fetchone()
        return row and orjson.loads(row[0])

    def letters(self, after: int, limit: int, except_topics: Collection[str] = ()) -> list[Letter]:
        """The next committed, undelivered letters, oldest first."""
        rows = self._db.execute(
            "SELECT number, topic, payload FROM outbox "
            f"WHERE number > ? AND topic NOT IN ({','.join('?' * len(except_topics))}) ORDER BY number",
            (after, *except_topics),
        )
        letters: list[Letter] = []
        for row in rows:
            if len(letters) == limit:
                break
            if row[0] not in self._delivered:
                letters.append(Letter(*row))
        rows.close()
        return letters

    def commit(self) -> None:
        """Returns once the changes are on the disk itself. Raises sqlite3.Error, and then keeps them."""
        memories = [(name, orjson.dumps(value)) for name, value in self._memories.items()]
        with self._db:
            self._db.executemany("DELETE FROM outbox WHERE number = ?", zip(self._delivered))
            self._db.executemany("INSERT OR REPLACE INTO outbox VALUES (?, ?, ?)", self._letters)
            self._db.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?)", memories)
        self.last += len(self._letters)
        self._stored += len(self._letters) - len(self._delivered)
        self._letters, self._delivered, self._memories = [], set(), {}

    def close(self) -> None:
        self._db.close()
        self._lock.close()


def _open(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path}: the store is version {version}, and this milkwatch reads up to {len(MIGRATIONS)}; "
            "upgrade milkwatch"
        )
    # FULL syncs the log at every commit; fullfsync makes that true on macOS as well.
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT")
    return db
