"""Text: decoding a file's bytes, and making a user's text safe to print."""

import io
from pathlib import Path
from typing import TextIO

from milkwatch_edge.errors import InputError

BLOCK = 1 << 18
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
UNKNOWN_FORMAT = "this is no format that milkwatch knows; export the spectra as text (CSV or JCAMP-DX)"


def as_text(content: bytes, path: Path, code_page: str | None) -> TextIO:
    """The content in Unicode or in `code_page`, which is Western European unless given."""
    from charset_normalizer import from_bytes

    choices = [*ENCODINGS[:-1], code_page] if code_page else ENCODINGS
    matches = from_bytes(_excerpt(content), cp_isolation=choices, threshold=10, preemptive_behaviour=False)
    # Valid UTF-8 is no accident, though the detector may find a code page's reading of it tidier.
    match = next((m for m in matches if m.encoding == "utf_8" and "\0" not in str(m)), matches.best())
    if match is None or "\0" in str(match):
        raise InputError(f"{path}: {UNKNOWN_FORMAT}. If it is text, name its code page with --encoding")
    if len(content) > BLOCK and path.is_file() and path.stat().st_size == len(content):
        return path.open(encoding=match.encoding, newline="")  # so that the bytes need not be held
    return io.TextIOWrapper(io.BytesIO(content), match.encoding, newline="")


def _excerpt(content: bytes) -> bytes:
    """Whole lines that show the encoding. The detector would copy a large file twice."""
    file = io.BytesIO(content)
    while len(content) > BLOCK and (block := file.read(BLOCK) + file.readline()):
        if not block.isascii():
            return block[: len(block) // 2 * 2] if block.endswith(b"\n") else block
    return content[:BLOCK]


def printable(text: str) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
