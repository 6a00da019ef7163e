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

_LITTER = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini", re.IGNORECASE)
_NO_SPECTRA = re.compile(r"readme.*|.*\.(onnx|html?|toml|md|pdf|png|jpe?g|docx?)", re.IGNORECASE)
MAX_BYTES = 1 << 30


def expanded(paths: Sequence[Path], besides: Collection[Path]) -> tuple[list[Path], list[str]]:
    """The files in order, and notes on what was passed over. No folder or pattern yields one of `besides`."""
    if not paths:
        raise InputError("no file was given; name at least one file of spectra")
    files, passed = [], []
    others = {path.resolve() for path in besides}
    for path in paths:
        if path.is_dir():
            pattern = str(Path(glob.escape(str(path)), "*"))
        elif not path.exists() and re.search(r"[*?\[]", str(path)):
            pattern = str(path)
        else:
            files.append(path)
            continue
        before = len(files)
        for found in map(Path, sorted(glob.glob(pattern, recursive=True), key=_natural)):  # noqa: PTH207
            if found.is_dir() or _NO_SPECTRA.fullmatch(found.name):
                passed.append(found.name)
            elif not (_LITTER.fullmatch(found.name) or found.resolve() in others):
                files.append(found)
        if len(files) == before:
            raise InputError(f"{path}: no file of spectra is there; for subfolders, write 'FOLDER/**/*'")
    return files, [f"Passed over as folders or documents: {listed(passed)}."] * bool(passed)


def sample_name(path: Path) -> str:
    return normalize("NFC", Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem)


def listed(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)


def _natural(name: str) -> list[str]:
    """Puts vat2 before vat10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def check_size(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source}: its content is over the limit of {MAX_BYTES >> 30} GiB; split it")


def unpacked(path: Path) -> bytes:
    try:
        check_size(path.stat().st_size, path)
        with path.open("rb") as file:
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
