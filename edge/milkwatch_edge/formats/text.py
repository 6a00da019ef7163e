"""Text: decoding a file's bytes, and making a user's text safe to print."""

import io
from collections.abc import Iterator

from milkwatch_edge.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
UNKNOWN_FORMAT = "this is no format that milkwatch knows; export the spectra as text (CSV or JCAMP-DX)"
NOT_TEXT = f"{UNKNOWN_FORMAT}. If it is text, name its code page with --encoding"


def text_lines(content: bytes, name: str, encoding: str | None) -> Iterator[str]:
    """The lines of the file `name`, in `encoding` or else in the one that charset-normalizer finds."""
    if encoding is None:
        from charset_normalizer import from_bytes

        # chunk_size=0 turns off the score for natural language, which can prefer cp1252 for a UTF-8 table.
        match = from_bytes(
            content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
        ).best()
        if match is None:
            raise InputError(f"{name}: {NOT_TEXT}")
        encoding = match.encoding
        del match  # it holds a copy of the whole text
    try:
        for line in io.TextIOWrapper(io.BytesIO(content), encoding, newline=""):
            yield line.lstrip("\ufeff").removesuffix("\x1a")  # a byte order mark, and MS-DOS's end of file
    except UnicodeError:
        raise InputError(
            f"{name}: its text is not in {encoding}; name its encoding with --encoding"
        ) from None


def printable(text: str) -> str:
    """The text on one line, with a space in place of each control character."""
    return "".join(character if character.isprintable() else " " for character in text)
