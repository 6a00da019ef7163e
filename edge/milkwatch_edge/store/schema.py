"""The store's database: its versions, opening it, and the ways in which it can fail."""

import errno
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import orjson

from milkwatch_edge.errors import InputError

FILE = "milkwatch.db"
SIZES = ("page_count", "freelist_count", "page_size")
SETTINGS = """
    PRAGMA page_size = 2048;     -- a commit rewrites about ten pages: smaller ones spare flash, larger ones CPU
    PRAGMA secure_delete = OFF;  -- some builds overwrite what is deleted
    PRAGMA journal_mode = WAL;
    PRAGMA wal_autocheckpoint = 2500;
    PRAGMA journal_size_limit = 8000000;
    PRAGMA synchronous = FULL;   -- syncs the log at every commit
    PRAGMA fullfsync = ON;       -- makes that true on macOS as well
    PRAGMA cache_size = -2000;   -- KiB
"""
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
    """
    -- New spectra go to the archive, and come into the table `spectra` with their first lab value.
    CREATE TABLE receipts (mid INTEGER PRIMARY KEY, checksum INTEGER NOT NULL);
    INSERT OR REPLACE INTO receipts
        SELECT json_extract(pair.value, '$[0]'), json_extract(pair.value, '$[1]')
        FROM memory, json_each(CAST(memory.value AS TEXT)) AS pair WHERE name = 'receipts';
    DELETE FROM memory WHERE name = 'receipts';
    INSERT INTO memory
        SELECT 'history time', CAST(received AS BLOB) FROM readings ORDER BY number DESC LIMIT 1;
    ALTER TABLE outbox ADD COLUMN checksum INTEGER;
    ALTER TABLE memory ADD COLUMN checksum INTEGER;
    UPDATE outbox SET checksum = checksum(topic, payload);
    UPDATE memory SET checksum = checksum(name, value);
    """,
    """
    -- A line's state has its doubt by field, the checksums of several spectra, and whether a PLC has spoken.
    -- A damaged row stays damaged.
    WITH old AS (
        SELECT name, CAST(value AS TEXT) AS state FROM memory
        WHERE name GLOB 'state/*' AND checksum = checksum(name, CAST(value AS BLOB)) AND json_valid(CAST(value AS TEXT))
    ), new AS (
        SELECT name, CAST(json_set(
            json_remove(state, '$.unsure', '$.checksum'),
            '$.in_doubt', json(iif(json_extract(state, '$.unsure'), '["mode", "product"]', '[]')),
            '$.has_plc', json(iif(
                json_extract(state, '$.since') OR json_extract(state, '$.product') NOT NULL
                    OR 'queued/' || substr(name, 7) IN (SELECT name FROM memory),
                'true', 'false'
            )),
            '$.checksums', json(ifnull('[' || json_extract(state, '$.checksum') || ']', '[]'))
        ) AS BLOB) AS value FROM old
    )
    INSERT OR REPLACE INTO memory SELECT name, value, checksum(name, value) FROM new;
    """,
)


StoreError = sqlite3.Error  # every failure of the store is one


class Unwritable(sqlite3.OperationalError):
    """The disk does not take a commit."""


class Damaged(sqlite3.DatabaseError):
    """Damage that SQLite itself does not notice."""


class FileError(sqlite3.OperationalError):
    """An OSError from the store's own files."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(str(cause))
        self.errno = cause.errno


@contextmanager
def file_errors() -> Iterator[None]:
    """Raise each OSError as a FileError. Only for code that touches nothing but the store."""
    try:
        yield
    except OSError as error:
        raise FileError(error) from error


def is_full(error: BaseException) -> bool:
    """Whether the error says that the disk is full."""
    if isinstance(error, OSError | FileError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def checksum(name: str, content: bytes) -> int:
    """The checksum of a stored row, which is part of the format. SQLite does not notice damage within a value."""
    return zlib.crc32(content, zlib.crc32(name.encode()))


def open_database(path: Path) -> sqlite3.Connection:
    """Open the database for writing, and bring it to the latest version."""
    db = sqlite3.connect(path)
    try:
        version = _version(db, path)
        db.executescript(SETTINGS)
        db.create_function("checksum", 2, checksum)
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT")
    except BaseException:
        db.close()
        raise
    return db


def read_only(folder: Path) -> AbstractContextManager[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{(folder / FILE).absolute().as_uri()}?mode=ro", uri=True))


@contextmanager
def read_transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    """The store as it is now, to read while the daemon goes on writing.

    The daemon's log grows for as long as it is held, so end it with `rollback` before waiting on any output.
    """
    try:
        with read_only(folder) as db:
            db.execute("BEGIN")
            _version(db, folder / FILE)
            yield db
    except sqlite3.Error as error:
        raise InputError(
            f"{folder / FILE}: cannot read the store: {error}; has the daemon run, and may you read it?"
        ) from None


def sizes(db: sqlite3.Connection) -> tuple[int, int]:
    """The bytes of the file that are in use, and those that are free."""
    pages, free, size = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in SIZES)
    return (pages - free) * size, free * size


def insert(db: sqlite3.Connection, table: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Insert rows, each in place of any row with its key."""
    if rows:
        db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)


def delete(db: sqlite3.Connection, table: str, key: str, values: list[Any]) -> None:
    """Delete the rows with these keys in one statement, which is several times quicker than one for each."""
    if values:
        query = f"DELETE FROM {table} WHERE {key} IN (SELECT value FROM json_each(?))"
        db.execute(query, [orjson.dumps(values).decode()])


def _version(db: sqlite3.Connection, path: Path) -> int:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path}: the store is version {version}, and this milkwatch reads up to {len(MIGRATIONS)}; "
            "upgrade milkwatch"
        )
    return int(version)
