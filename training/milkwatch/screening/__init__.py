"""Finding broken spectra and grossly wrong references, while keeping samples that are merely extreme."""

from milkwatch.screening.exclusions import Exclusion, Screening, kept_rows, without

__all__ = ["Exclusion", "Screening", "kept_rows", "without"]
