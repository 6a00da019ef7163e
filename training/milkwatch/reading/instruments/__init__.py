"""Read the files that instruments write in their own formats."""

from milkwatch.reading.scans import Scans


def read_scans(content: bytes, name: str) -> Scans | None:
    """The spectra in an instrument's file, or None if it is in no format known here."""
    return None
