"""Short hashes of spectra, by which a card remembers its training rows without holding them."""

import hashlib

import numpy as np

from milkwatch_edge.axis import Floats

DIGITS = 10


def fingerprints(x: Floats) -> list[str]:
    """One for each row of [N, channels], from its values to float32's precision."""
    with np.errstate(over="ignore"):
        return [hashlib.sha256(row.astype("<f4").tobytes()).hexdigest()[:DIGITS] for row in x]
