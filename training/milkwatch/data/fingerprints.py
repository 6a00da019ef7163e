"""Moved to `milkwatch.data.spectra`."""

from milkwatch.data.spectra import data_hash as data_hash
from milkwatch.data.spectra import fingerprints as fingerprints
