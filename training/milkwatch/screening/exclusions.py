"""Deciding which spectra and references to leave out of a calibration."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.monitor.limits import Monitoring
from milkwatch.screening.references import FEWEST_TO_SCREEN, check_references
from milkwatch.screening.spectra import SpectralOutliers
from milkwatch.section import Section
from milkwatch_edge.arrays import Mask


@dataclass(frozen=True)
class Exclusion:
    """A row left out: for one target, or altogether where `target` is None."""

    row: int
    target: str | None
    reason: str


def kept_rows(data: Dataset, exclusions: list[Exclusion]) -> Mask:
    """[rows]: those whose spectrum is not excluded."""
    return ~np.isin(np.arange(len(data)), [e.row for e in exclusions if e.target is None])


def without(data: Dataset, exclusions: list[Exclusion]) -> Dataset:
    """The data with NaN for the excluded references, and without the rows of the excluded spectra."""
    cleaned = replace(data, y=data.y.copy())
    for exclusion in exclusions:
        if exclusion.target in data.targets:
            cleaned.y[exclusion.row, data.targets.index(exclusion.target)] = np.nan
    kept = kept_rows(data, exclusions)
    return cleaned if kept.all() else cleaned.take(kept)


class Screening(Section):
    """Finds broken `spectra`, and `references` that are `threshold` SDs from what every good view predicts.

    With `monitor`, a spectrum is also excluded if it is beyond either of that monitor's limits when it is held out.
    """

    spectra: bool = True
    references: bool = True
    threshold: float = Field(default=5.0, ge=2)
    monitor: Monitoring | None = None

    def run(self, data: Dataset) -> list[Exclusion]:
        if len(np.unique(data.samples)) < FEWEST_TO_SCREEN:
            return []
        exclusions = self._faults(data) if self.spectra or self.references else []
        if self.monitor:
            exclusions += _beyond_limits(self.monitor, without(data, exclusions), kept_rows(data, exclusions))
        return sorted(exclusions, key=lambda exclusion: exclusion.row)

    def _faults(self, data: Dataset) -> list[Exclusion]:
        outliers = SpectralOutliers.of(data, self.threshold)
        checks = check_references(data, outliers.far, self.threshold)
        genuine = outliers.far & np.any([check.extreme for check in checks], axis=0)
        mispredicted = outliers.far & np.any([check.wrong for check in checks], axis=0)
        wrong_gain = (outliers.gains != 1) & ~np.any([check.extreme_in_raw for check in checks], axis=0)
        noisy = outliers.misshapen & outliers.rough  # no composition explains a spike or noise
        broken = (((outliers.misshapen | mispredicted) & ~genuine) | noisy | wrong_gain) & self.spectra
        exclusions = [Exclusion(row, None, outliers.reason(row)) for row in np.flatnonzero(broken).tolist()]
        for name, y, check in zip(data.targets, data.y.T, checks, strict=True):
            for row in np.flatnonzero(check.wrong & ~broken & ~genuine & self.references).tolist():
                predicted = f"{check.predicted[row]:.4g} ± {2 * check.sd:.2g}"
                reason = f"the reference is {y[row]:.4g}, but the spectrum says {predicted}"
                exclusions.append(Exclusion(row, name, reason))
        return exclusions


def _beyond_limits(settings: Monitoring, rest: Dataset, kept: Mask) -> list[Exclusion]:
    """The rows over a limit when they are held out. `kept` marks the rows of the whole that are in `rest`."""
    monitor = settings.fit(rest, folds(rest, 5, rest.seed))
    return [
        Exclusion(row, None, f"T² is {t2:.2g} and Q {q:.2g} times its limit")
        for row, (t2, q) in zip(np.flatnonzero(kept).tolist(), monitor.held_out / monitor.limits, strict=True)
        if max(t2, q) > 1
    ]
