"""The state folder: its lock, noticing a restored backup, and setting a damaged store aside with what can be saved.

`Path.exists`, `is_file` and `glob` take an I/O error for a missing file, so the store never uses them.
"""

import fcntl
import logging
import math
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import orjson

from milkwatch_edge.errors import InputError
from milkwatch_edge.store.archive import FOLDER, Archive
from milkwatch_edge.store.history import AuditEntry, write_entries
from milkwatch_edge.store.schema import (
    FILE,
    Damaged,
    checksum,
    file_errors,
    insert,
    is_full,
    open_database,
    read_only,
)

log = logging.getLogger(__name__)

LOCK = "lock"
STARTS = "starts"
FULL_BYTES = 1 << 20  # as it opens a store, SQLite may call a full disk an I/O error
ASIDE = "damaged-"
# The store that will take the damaged one's place, while it is written and once it is whole.
UNFINISHED = f"new-{FILE}"
SAVED = f"saved-{FILE}"
SUFFIXES = ("-wal", "-shm", "")
WAL_MAGIC = bytes.fromhex("377f06")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder and keep other daemons out. A failure of the store meanwhile becomes an InputError."""
    try:
        with ExitStack() as stack:
            with file_errors():
                folder.mkdir(mode=0o750, parents=True, exist_ok=True)
                file = stack.enter_context((folder / LOCK).open("ab"))
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise InputError(
                        f"{folder}: another daemon is using this state_dir; give each its own"
                    ) from None
            yield
    except sqlite3.Error as error:
        raise InputError(
            f"{folder}: cannot use this state_dir: {error}; check the disk and its rights"
        ) from None


@contextmanager
def mending(folder: Path) -> Iterator[None]:
    """If the block fails through damage or a full disk, mend that and suppress the error, for another try."""
    try:
        finish_setting_aside(folder)
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            if not (is_damage(error) or fails_check(folder)):
                raise
            set_aside(folder, error)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        vague = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        with file_errors():
            full = is_full(error) or (vague and shutil.disk_usage(folder).free < FULL_BYTES)
        if not (full and Archive(folder).drop_oldest()):
            raise
        log.warning("the disk is full, so the oldest history goes to make room for the store")


class RestoreDetector:
    """Tells a store that was put back from a backup, whose memory of the line's state may be out of date.

    The store keeps `identity`, and hands it in as `known` at its next start. A copy of the folder has another lock
    file, since nothing writes to that and no program can set a ctime. A database that is put back alone has seen fewer
    starts than its folder. `restored` is None where nothing is known: for a new store, and one of version 1.
    """

    def __init__(self, folder: Path, known: Sequence[int] | None) -> None:
        self._path = folder / STARTS
        self._confirmed = False
        starts = 0
        with suppress(FileNotFoundError, ValueError):
            starts = int(self._path.read_bytes())
        with (folder / LOCK).open("ab") as lock:
            files = [(folder / FILE).stat().st_ino, os.fstat(lock.fileno()).st_ctime_ns]
        self.restored = (known[0] < starts or known[1:] != files) if known else None
        self.identity = [max(starts, known[0] if known else 0) + 1, *files]

    def confirm(self) -> None:
        """Count this start. Only once `identity` is committed, or a crash could leave the folder ahead of its store."""
        if not self._confirmed:
            with suppress(OSError):
                self._path.write_text(str(self.identity[0]), encoding="ascii")
                self._confirmed = True


def verify(name: object, content: object, stored: object) -> None:
    """Raise Damaged unless a row of the outbox or of the named values has its checksum."""
    if not (isinstance(name, str) and isinstance(content, bytes) and checksum(name, content) == stored):
        raise Damaged(f"what it holds for {name!r} fails its checksum")


def verify_files(folder: Path) -> None:
    """Raise Damaged for an empty file or a garbled log, which SQLite would take for a new store or an empty log."""
    wal = folder / f"{FILE}-wal"
    has_spectra = _exists(folder / FOLDER) and any((folder / FOLDER).iterdir())
    if not _size(folder / FILE) and (_size(wal) or has_spectra):
        raise Damaged(f"{FILE} is empty or missing")
    if _size(wal):
        with wal.open("rb") as file:
            if not WAL_MAGIC.startswith(file.read(len(WAL_MAGIC))):
                raise Damaged(f"{wal.name} is garbled")


def is_damage(error: BaseException) -> bool:
    """Whether the store raised this error because of what it holds."""
    if isinstance(error, sqlite3.OperationalError) and "decode to UTF-8" in str(error):
        return True
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    corrupt = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return corrupt or isinstance(error, Damaged)


def fails_check(folder: Path) -> bool:
    """Whether SQLite's check of the whole file fails. A damaged row can cause any error in the code that reads it."""
    try:
        with read_only(folder) as db:
            return bool(db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except sqlite3.Error as error:
        return is_damage(error)


def count_aside(folder: Path) -> float:
    """The number of stores set aside, or NaN if the folder cannot be listed: a scrape must survive that."""
    try:
        return sum(path.name.startswith(ASIDE) for path in folder.iterdir())
    except OSError:
        return math.nan


@file_errors()
def set_aside(folder: Path, cause: BaseException) -> None:
    """Replace the store by one with what is readable of all but its history."""
    for suffix in SUFFIXES:
        (folder / f"{UNFINISHED}{suffix}").unlink(missing_ok=True)
    with closing(open_database(folder / UNFINISHED)) as new, new:
        if _size(folder / FILE):
            with read_only(folder) as old:
                _salvage(old, new)
        (results,) = new.execute("SELECT count(*) FROM outbox").fetchone()
        detail = f"{cause}; {results} undelivered results are saved from it"
        write_entries(new, "audit", [AuditEntry(time.time(), None, "store damaged", detail)])
        new.commit()
        new.execute("PRAGMA journal_mode = DELETE")  # folds the log in, or fails: closing would not say
    log.error("the store is damaged: %s", detail)
    (folder / UNFINISHED).rename(folder / SAVED)
    finish_setting_aside(folder)


@file_errors()
def finish_setting_aside(folder: Path) -> None:
    """Swap the saved store in. It is called at each start too, as a crash may come between two of its steps."""
    if not _exists(folder / SAVED):
        return
    names = (FOLDER, *(FILE + suffix for suffix in SUFFIXES))
    if parts := [folder / name for name in names if _exists(folder / name)]:
        aside = Path(mkdtemp(prefix=time.strftime(f"{ASIDE}%Y%m%dT%H%M%SZ-", time.gmtime()), dir=folder))
        for part in parts:
            part.rename(aside / part.name)
        log.error("the damaged store is set aside in %s", aside)
    (folder / SAVED).rename(folder / FILE)


def _salvage(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    """Copy the sound rows. They must be JSON too: those of version 1 may have got their checksum after the damage."""
    for table, key, width in (("outbox", "number", 3), ("memory", "name", 2)):
        for row in _readable(old, table, key):
            with suppress(TypeError, AttributeError, orjson.JSONDecodeError):
                orjson.loads(row[width - 1])
                sealed = (*row[:width], checksum(*row[width - 2 : width]))
                if row in (sealed, row[:width]):
                    insert(new, table, [sealed])
    new.executemany("INSERT OR IGNORE INTO receipts VALUES (?, ?)", _readable(old, "receipts", "mid"))


def _readable(db: sqlite3.Connection, table: str, key: str) -> Iterator[tuple[Any, ...]]:
    """A table's rows, read one by one from each end up to the damage."""
    for beyond, order, start in ((">", "ASC", -1), ("<", "DESC", b"")):  # SQLite sorts numbers, text, bytes
        query = f"SELECT * FROM {table} WHERE {key} {beyond} ? ORDER BY {key} {order} LIMIT 1"
        seen = set()
        row = (start,)
        with suppress(sqlite3.Error):
            db.execute("PRAGMA writable_schema = ON")  # or SQLite reads nothing of a file that is cut short
            while (row := db.execute(query, row[:1]).fetchone()) and row[0] not in seen:
                seen.add(row[0])
                yield row


def _exists(path: Path) -> bool:
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def _size(path: Path) -> int:
    return path.stat().st_size if _exists(path) else 0
