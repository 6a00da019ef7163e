"""The daemon's durable state: an outbox of undelivered messages, named values and the history, in SQLite.

Changes wait in memory until `commit` writes them all with one sync. A failed commit can be tried again.
"""

import fcntl
import secrets
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from milkwatch_edge.config import HistoryConfig
from milkwatch_edge.errors import InputError
from milkwatch_edge.history import History

# Entry N takes a store from version N to N + 1. Add to the end; never edit an entry.
MIGRATIONS = (
    """
    CREATE TABLE outbox (number INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE memory (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE readings (
        number INTEGER PRIMARY KEY, instrument TEXT NOT NULL, uid TEXT NOT NULL, id TEXT, time REAL NOT NULL,
        received REAL NOT NULL, product TEXT, model TEXT, result BLOB NOT NULL, scores BLOB NOT NULL, lab BLOB
    );
    CREATE INDEX readings_by_uid ON readings (uid, instrument);
    CREATE INDEX readings_by_id ON readings (id, instrument, time) WHERE id IS NOT NULL;
    CREATE INDEX readings_by_time ON readings (instrument, time);
    CREATE INDEX readings_with_lab ON readings (number) WHERE lab IS NOT NULL;
    CREATE INDEX readings_without_lab ON readings (number) WHERE lab IS NULL;
    CREATE TABLE tally (with_lab INTEGER NOT NULL);
    INSERT INTO tally VALUES (0);
    CREATE TRIGGER tally_insert AFTER INSERT ON readings WHEN new.lab IS NOT NULL
        BEGIN UPDATE tally SET with_lab = with_lab + 1; END;
    CREATE TRIGGER tally_update AFTER UPDATE OF lab ON readings
        BEGIN UPDATE tally SET with_lab = with_lab + (old.lab IS NULL) - (new.lab IS NULL); END;
    CREATE TRIGGER tally_delete AFTER DELETE ON readings WHEN old.lab IS NOT NULL
        BEGIN UPDATE tally SET with_lab = with_lab - 1; END;
    CREATE TABLE spectra (number INTEGER PRIMARY KEY, float32 BLOB NOT NULL);
    CREATE TABLE axes (
        model TEXT, instrument TEXT, last_reading INTEGER, float64 BLOB NOT NULL, PRIMARY KEY (model, instrument)
    );
    CREATE TABLE audit (
        number INTEGER PRIMARY KEY, time REAL NOT NULL, instrument TEXT, kind TEXT NOT NULL, detail TEXT NOT NULL
    );
    CREATE TABLE lab_notes (
        number INTEGER PRIMARY KEY, time REAL NOT NULL, instrument TEXT, kind TEXT NOT NULL, detail TEXT NOT NULL
    );
    """,
)
FILE = "milkwatch.db"
CHECKPOINT_COMMITS = 50  # of single readings, these stay under the 1,000 pages at which SQLite steps in
LETTER_BYTES = 1000  # about the most that a result takes in the outbox


class Letter(NamedTuple):
    number: int
    topic: str
    payload: bytes


class Store:
    """Holds a lock on its folder while it is open. `last` is the number of the latest committed letter."""

    def __init__(self, folder: Path, limits: HistoryConfig | None = None) -> None:
        self._letters: list[Letter] = []
        self._delivered: set[int] = set()
        self._commits = 0
        self._memories: dict[str, object] = {}
        # New at every start, so that not even a store put back from a backup gives a uid twice.
        self._run, self._uids = secrets.token_hex(6), 0
        try:
            folder.mkdir(mode=0o750, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("ab")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._db = _open(folder / FILE)
            self.history = History(self._db, limits or HistoryConfig(), self.recall("last reading") or 0)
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

    def forget(self, name: str) -> None:
        self._memories[name] = None

    def recall(self, name: str) -> Any:
        """The value as JSON gives it back, or None."""
        if name in self._memories:
            return orjson.loads(orjson.dumps(self._memories[name]))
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
        self.remember("last reading", self.history.last)
        memories = [
            (name, orjson.dumps(value)) for name, value in self._memories.items() if value is not None
        ]
        forgotten = [(name,) for name, value in self._memories.items() if value is None]
        with self._db:
            self._db.executemany("DELETE FROM outbox WHERE number = ?", zip(self._delivered))
            self._db.executemany("INSERT OR REPLACE INTO outbox VALUES (?, ?, ?)", self._letters)
            self._db.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?)", memories)
            self._db.executemany("DELETE FROM memory WHERE name = ?", forgotten)
            self.history.write((self.undelivered + len(self._letters)) * LETTER_BYTES)
        self.history.written()
        self._commits += 1
        self.last += len(self._letters)
        self._stored += len(self._letters) - len(self._delivered)
        self._letters, self._delivered, self._memories = [], set(), {}

    def tidy(self) -> None:
        """Fold the log into the file, if it is time. Left to SQLite, that would hold up some reading's commit."""
        if self._commits >= CHECKPOINT_COMMITS:
            self._commits = 0
            with suppress(
                sqlite3.Error
            ):  # the log keeps everything, and the next commit reports a failing disk
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        self._db.close()
        self._lock.close()


@contextmanager
def snapshot(folder: Path) -> Iterator[sqlite3.Connection]:
    """The store as it is now, to read while the daemon goes on writing."""
    try:
        with closing(sqlite3.connect(f"{(folder / FILE).absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.execute("BEGIN")
            _version(db, folder / FILE)
            yield db
    except sqlite3.Error as error:
        raise InputError(
            f"{folder / FILE}: cannot read the store: {error}; has the daemon run, and may you read it?"
        ) from None


def _version(db: sqlite3.Connection, path: Path) -> int:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path}: the store is version {version}, and this milkwatch reads up to {len(MIGRATIONS)}; "
            "upgrade milkwatch"
        )
    return int(version)


def _open(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    version = _version(db, path)
    # FULL syncs the log at every commit; fullfsync makes that true on macOS as well.
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
    db.execute("PRAGMA cache_size = -512")  # KiB: little is read back
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT")
    return db
