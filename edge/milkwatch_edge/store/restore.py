"""Telling a store that was put back from a backup, whose memory of the line's state may be out of date."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from milkwatch_edge.store.schema import FILE, LOCK

STARTS = "starts"


class Identity:
    """`value` is for the store to remember, and to hand in as `known` at its next start.

    A copy of the folder has another lock, since nothing writes to that and no program can set a ctime.
    A database that is put back alone has seen fewer starts than its folder.
    `restored` is None where nothing is known: for a new store, and one of version 1.
    """

    def __init__(self, folder: Path, known: Sequence[int] | None) -> None:
        self._path, self._confirmed, starts = folder / STARTS, False, 0
        with suppress(FileNotFoundError, ValueError):
            starts = int(self._path.read_bytes())
        with (folder / LOCK).open("ab") as lock:
            files = [(folder / FILE).stat().st_ino, os.fstat(lock.fileno()).st_ctime_ns]
        self.restored = (known[0] < starts or known[1:] != files) if known else None
        self.value = [max(starts, known[0] if known else 0) + 1, *files]

    def confirm(self) -> None:
        """Once `value` is committed, so that a crash cannot leave the folder ahead of its own store."""
        if not self._confirmed:
            with suppress(OSError):
                self._path.write_text(str(self.value[0]), encoding="ascii")
                self._confirmed = True
