"""Writing a file so that a reader, such as a daemon that is reloading, sees all of the old one or all of the new."""

import os
import secrets
from pathlib import Path

from milkwatch_edge.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
