"""Finding broken spectra and grossly wrong references, while keeping samples that are merely extreme."""

from milkwatch.screening.exclusions import Exclusion, Screening, without

__all__ = ["Exclusion", "Screening", "without"]
