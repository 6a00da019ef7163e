"""Writing a file so that a reader, such as a daemon that is reloading, sees all of the old one or all of the new."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from milkwatch_edge.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The name of a draft to write. It takes the place of `path` if the block ends without an error."""
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        try:
            yield draft
            with draft.open("ab") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft, draft.open("xb") as file:
        file.write(content)
