"""A damaged store: telling it from a failing disk, setting it aside, and saving what can still be read."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import orjson

from milkwatch_edge.archive import FOLDER
from milkwatch_edge.history import Entry
from milkwatch_edge.schema import FILE, open_database

log = logging.getLogger(__name__)

ASIDE = "damaged-"
TABLES = {"outbox": "number", "memory": "name", "receipts": "mid"}  # with their keys
SUFFIXES = ("-wal", "-shm", "")


class Damaged(sqlite3.DatabaseError):
    """Damage that SQLite itself does not notice."""


def is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, Damaged) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def count_aside(folder: Path) -> int:
    return len(list(folder.glob(f"{ASIDE}*")))


def set_aside(folder: Path, cause: BaseException) -> None:
    """Replace the store by one with what is readable of all but its history."""
    fresh = folder / f"new-{FILE}"
    for suffix in SUFFIXES:
        Path(f"{fresh}{suffix}").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / FILE)) as old, closing(open_database(fresh)) as new, new:
        for table in TABLES:
            for row in _readable(old, table):
                new.execute(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(row))})", row)
        (results,) = new.execute("SELECT count(*) FROM outbox").fetchone()
        detail = f"{cause}; {results} undelivered results are saved from it"
        new.execute(
            "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?)", Entry(time.time(), None, "store damaged", detail)
        )
    aside = Path(mkdtemp(prefix=time.strftime(f"{ASIDE}%Y%m%dT%H%M%SZ-", time.gmtime()), dir=folder))
    for name in (FOLDER, *(FILE + suffix for suffix in SUFFIXES)):
        with suppress(FileNotFoundError):
            (folder / name).rename(aside / name)
    fresh.rename(folder / FILE)
    log.error("the store is damaged, and is set aside in %s: %s", aside, detail)


def _readable(db: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Row by row, from each end up to the damage. The last column is JSON, which shows damage of its own."""
    key = TABLES[table]
    for beyond, order, start in ((">", "ASC", -1), ("<", "DESC", b"")):  # SQLite sorts numbers, text, bytes
        query = f"SELECT * FROM {table} WHERE {key} {beyond} ? ORDER BY {key} {order} LIMIT 1"
        seen, row = set(), (start,)
        with suppress(sqlite3.Error):
            db.execute("PRAGMA writable_schema = ON")  # or SQLite reads nothing of a file that is cut short
            while (row := db.execute(query, row[:1]).fetchone()) and row[0] not in seen:
                seen.add(row[0])
                with suppress(orjson.JSONDecodeError):
                    orjson.loads(str(row[-1]) if isinstance(row[-1], int) else row[-1])
                    yield row
            if not row:
                return
