"""Short hashes of spectra, by which a card remembers its training rows without holding them."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from milkwatch_edge.arrays import Floats

DIGITS = 10


def fingerprints(x: Floats) -> list[str]:
    """One for each row of [N, channels], from its values to float32's precision."""
    with np.errstate(over="ignore"):
        return [hashlib.sha256(row.astype("<f4").tobytes()).hexdigest()[:DIGITS] for row in x]


def data_hash(*arrays: ArrayLike) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, dtype="<f8").data)
    return digest.hexdigest()
