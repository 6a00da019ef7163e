"""The history's spectra, in append-only files beside the database.

In SQLite each would be written twice, into its log and then its file, and deleting one would free no disk space.
The system writes these files when it likes, so a power cut may cost the latest. A checksum tells.
"""

import struct
import zlib
from collections.abc import Iterable
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from milkwatch_edge.store.schema import file_errors

FOLDER = "spectra"
READINGS_PER_FILE = 128  # part of the format: a file is named after the first number that it is for
HEADER = struct.Struct("<II")  # after the reading's uid and a newline: the length and CRC-32 of what follows


class StoredSpectrum(NamedTuple):
    """A reading's number and uid, and its spectrum as little-endian float32."""

    number: int
    uid: str
    float32: bytes


class Archive:
    """Writes and deletes the files of spectra. Only the daemon has one."""

    @file_errors()
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / FOLDER
        self.folder.mkdir(parents=True, exist_ok=True)
        files = (path for path in self.folder.iterdir() if path.suffix == ".f32" and path.stem.isdecimal())
        self._sizes = dict(sorted((int(path.stem), path.stat().st_size) for path in files))
        self._size = sum(self._sizes.values())

    def append(self, spectra: Iterable[StoredSpectrum]) -> None:
        for first, group in groupby(spectra, lambda each: _first(each.number)):
            parts = []
            for _, uid, content in group:
                parts += [f"{uid}\n".encode(), HEADER.pack(len(content), zlib.crc32(content)), content]
            before = self._sizes.setdefault(first, 0)
            self.folder.mkdir(exist_ok=True)  # someone may have deleted it, to make room
            with _path(self.folder, first).open("ab") as file:
                file.write(b"".join(parts))
                self._sizes[first] = file.tell()
            self._size += self._sizes[first] - before

    def size_from(self, number: int) -> int:
        """About the bytes of the spectra from that number on, where it is in the oldest file."""
        first = _first(number)
        return self._size - self._sizes.get(first, 0) * (number - first) // READINGS_PER_FILE

    def drop_oldest(self) -> int | None:
        """Delete one file, if there is any, and give the first number after its own."""
        if (first := next(iter(self._sizes), None)) is None:
            return None
        self._drop([first])
        return first + READINGS_PER_FILE

    def drop_before(self, number: int) -> None:
        """Delete the files that are for earlier readings only."""
        self._drop(list(takewhile(lambda first: first + READINGS_PER_FILE <= number, self._sizes)))

    def drop_after(self, number: int) -> None:
        """Delete the files that are for later readings only, as when an older database has been put back."""
        self._drop([first for first in self._sizes if first > number])

    @file_errors()
    def _drop(self, files: list[int]) -> None:
        for first in files:
            _path(self.folder, first).unlink(missing_ok=True)
            self._size -= self._sizes.pop(first)


class SpectrumReader:
    """Reads an archive as it is now, quickest in order of number."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded = -1  # the file whose content is held
        self._content = b""

    @file_errors()
    def get(self, number: int, uid: str) -> bytes | None:
        """A spectrum, if it is there and whole. It is found by its uid, so a torn one hides none that follows."""
        if (first := _first(number)) != self._loaded:
            try:
                self._content = _path(self._folder, first).read_bytes()
                self._loaded = first
            except FileNotFoundError:
                return None
        mark = f"{uid}\n".encode()
        start = self._content.rfind(mark) + len(mark) + HEADER.size
        if not len(mark) + HEADER.size <= start <= len(self._content):
            return None
        length, checksum = HEADER.unpack_from(self._content, start - HEADER.size)
        content = self._content[start : start + length]
        return content if content and zlib.crc32(content) == checksum else None


def _first(number: int) -> int:
    return number - number % READINGS_PER_FILE


def _path(folder: Path, first: int) -> Path:
    return folder / f"{first:012}.f32"
