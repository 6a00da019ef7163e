"""Reading spectra and lab results from files, and writing the plain table."""

from milkwatch.io.files import read_spectra
from milkwatch.io.settings import Input

__all__ = ["Input", "read_spectra"]
