"""Writing a command's output file: all or nothing, and never over an input or a file of another kind."""

import csv
import io
import math
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import BinaryIO, TextIO

from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import number

LONGEST_HEADER = 1 << 26
REPORT_HEAD = 1 << 16  # a report names its kind within so many bytes


@dataclass(frozen=True)
class Kind:
    """A kind of file that milkwatch writes. `recognises` tells an earlier one by its content."""

    name: str
    recognises: Callable[[BinaryIO], bool]


def _is_model(file: BinaryIO) -> bool:
    """ONNX starts with its version field, and the card is the metadata entry with the key `milkwatch`."""
    return file.read(1) == b"\x08" and b"\x0a\x09milkwatch\x12" in file.read()


def _is_plain_table(file: BinaryIO) -> bool:
    """The header ends in channels, each spelt as Python spells a float."""
    line = file.readline(LONGEST_HEADER).decode(errors="replace")
    try:
        header = next(csv.reader([line]))
    except csv.Error:
        return False
    channels = [cell for cell in header if not math.isnan(number(cell))]
    return bool(channels) and line.endswith(",".join(repr(float(cell)) for cell in channels) + "\n")


MODEL = Kind("model", _is_model)
PLAIN_TABLE = Kind("plain table", _is_plain_table)


def report_kind(title: str) -> Kind:
    """The reports that have this title, such as "Validation report"."""
    heading = f'<p class="kind">milkwatch · {title}</p>'.encode()
    return Kind(title.lower(), lambda file: heading in file.read(REPORT_HEAD))


@dataclass(frozen=True)
class Output:
    """A file to write. Make it before the work starts, since that raises `InputError` if the path is refused.

    It may replace an empty file or one of its own `kind`, but none of `inputs`, and it may not lie in `state_dir`.
    Links are followed. A reader, such as a daemon that is reloading, sees all of the old file or all of the new.
    """

    path: Path
    kind: Kind
    _: KW_ONLY
    inputs: Sequence[Path] = ()
    state_dir: Path | None = None

    def __post_init__(self) -> None:
        with self._explaining_errors():
            self._check()

    def write(self, content: bytes) -> None:
        with self._open() as file:
            file.write(content)

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """The file as UTF-8 text. It replaces the old one only if the block ends without an error."""
        with self._open() as file:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            yield text
            text.detach()

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with self._explaining_errors():
            self._check()  # again, since the work may have taken hours
            with self.path.open("ab") if _is_stream(self.path) else _replacing(self.path.resolve()) as file:
                yield file

    def _check(self) -> None:
        target = self.path.resolve()
        # A folder of the state may be a link to another disk, so the path counts as it is written too.
        folders = [*target.parents, *Path(os.path.normpath(self.path.absolute())).parents]
        if self.state_dir and any(_same_file(folder, self.state_dir) for folder in folders):
            raise InputError(f"{self.path}: this is in the daemon's state_dir; name a file outside it")
        if _is_stream(self.path):
            return
        if any(_same_file(target, each) for each in self.inputs):
            raise InputError(f"{self.path}: this is one of the files being read; name another")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"{self.path}: name a file in a folder that exists, and that you may write to")
        if not (old := _status(target)):
            return
        with target.open("r+b") as file:  # fails on a folder, or on a file that is write-protected
            if not stat.S_ISREG(old.st_mode) or (old.st_size and not self.kind.recognises(file)):
                raise InputError(
                    f"{self.path}: this exists, and is no {self.kind.name} from milkwatch; "
                    "move it away, or choose another name"
                )

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(f"{self.path}: cannot write it: {error.strerror}") from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    """A draft that is renamed to `target` once complete. It keeps the old file's permissions, and owner if it may."""
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if old := _status(target):
                shutil.copymode(target, draft)
                if os.name == "posix":
                    with suppress(PermissionError):
                        os.chown(draft, -1, old.st_gid)
                        os.chown(draft, old.st_uid, -1)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A pipe, a terminal, or a descriptor such as /dev/stdout, even where the shell has pointed that at a file."""
    if not (found := _status(path)):
        return False
    if stat.S_ISREG(found.st_mode):
        return path.parent.resolve() in (Path("/dev"), Path("/dev/fd").resolve())
    return stat.S_ISFIFO(found.st_mode) or stat.S_ISCHR(found.st_mode)


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except FileNotFoundError:
        return False


def _status(path: Path) -> os.stat_result | None:
    """None for a missing file. `Path.exists` would also take a failing disk for one."""
    try:
        return path.stat()
    except FileNotFoundError:
        return None
