"""The state folder: its lock, noticing that it was restored from a backup, and mending it when the store fails."""

import fcntl
import logging
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from milkwatch_edge.errors import InputError
from milkwatch_edge.store.archive import Archive
from milkwatch_edge.store.damage import fails_check, finish_setting_aside, is_damage, set_aside
from milkwatch_edge.store.schema import FILE, file_errors, is_full

log = logging.getLogger(__name__)

LOCK = "lock"
STARTS = "starts"
FULL_BYTES = 1 << 20  # as it opens a store, SQLite may call a full disk an I/O error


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
