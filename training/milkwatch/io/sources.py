"""Finding the files in folders and patterns, and reading their bytes."""

import glob
import gzip
import io
import re
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from unicodedata import normalize

from milkwatch_edge.errors import InputError

_HIDDEN_FILES = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini", re.IGNORECASE)
_DOCUMENTS = re.compile(r"readme.*|.*\.(onnx|html?|toml|md|pdf|png|jpe?g|docx?)", re.IGNORECASE)
MAX_BYTES = 1 << 30


def expanded(paths: Sequence[Path], besides: Collection[Path]) -> tuple[list[Path], list[str]]:
    """The files that the paths stand for, and notes on what was skipped. No folder or pattern yields `besides`."""
    if not paths:
        raise InputError("no file was given; name at least one file of spectra")
    files = []
    skipped = []
    excluded = {path.resolve() for path in besides}
    for path in paths:
        if path.is_dir():
            pattern = str(Path(glob.escape(str(path)), "*"))
        elif not path.exists() and re.search(r"[*?\[]", str(path)):
            pattern = str(path)
        else:
            files.append(path)
            continue
        before = len(files)
        for found in map(Path, sorted(glob.glob(pattern, recursive=True), key=_natural_order)):  # noqa: PTH207
            if found.is_dir() or _DOCUMENTS.fullmatch(found.name):
                skipped.append(found.name)
            elif not (_HIDDEN_FILES.fullmatch(found.name) or found.resolve() in excluded):
                files.append(found)
        if len(files) == before:
            raise InputError(f"{path}: no file of spectra is there; for subfolders, write 'FOLDER/**/*'")
    return files, [f"Passed over as folders or documents: {listed(skipped)}."] if skipped else []


def sample_name(path: Path) -> str:
    return normalize("NFC", Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem)


def listed(items: Sequence[str], most: int = 8) -> str:
    """The items for a message, such as "a, b and 3 more"."""
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def _natural_order(name: str) -> list[str]:
    """A sort key that puts vat2 before vat10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def check_size(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source}: its content is over the limit of {MAX_BYTES >> 30} GiB; split it")


def read_content(path: Path) -> bytes:
    """The file's bytes, decompressed if it is gzipped."""
    try:
        check_size(path.stat().st_size, path)
        with path.open("rb") as file:  # a pipe states no size, and may never end
            content = file.read() if path.is_file() else file.read(MAX_BYTES + 1)
        check_size(len(content), path)
        if not content.startswith(b"\x1f\x8b"):
            return content
        with gzip.open(io.BytesIO(content)) as packed:
            check_size(packed.seek(MAX_BYTES + 1), path)  # measures it without holding it
        return gzip.decompress(content)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the compressed file is damaged ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None
