"""A file's bytes, unpacked and within the size limit."""

import gzip
import io
import zlib
from pathlib import Path

from milkwatch_edge.errors import InputError

MAX_BYTES = 1 << 30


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
