"""Deciding which spectra and references to leave out of a calibration."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.monitor.limits import Monitoring
from milkwatch.screening.references import FEWEST, Opinion, opinions
from milkwatch.screening.spectra import Oddness
from milkwatch.section import Section
from milkwatch_edge.arrays import Mask


@dataclass(frozen=True)
class Exclusion:
    """A row left out: for one target, or altogether where `target` is None."""

    row: int
    target: str | None
    reason: str


def without(data: Dataset, exclusions: list[Exclusion]) -> tuple[Dataset, Mask]:
    """The data with wrong references blank and broken spectra dropped, and which rows remain."""
    y, kept = data.y.copy(), np.ones(len(data), dtype=bool)
    for exclusion in exclusions:
        if exclusion.target is None:
            kept[exclusion.row] = False
        elif exclusion.target in data.targets:
            y[exclusion.row, data.targets.index(exclusion.target)] = np.nan
    cleaned = replace(data, y=y)
    return cleaned if kept.all() else cleaned.take(kept), kept


class Screening(Section):
    """A reference is wrong when it is `threshold` SDs from what every good view of its spectrum predicts.

    With `monitor`, a spectrum also goes if it is beyond either of that monitor's limits when it is held out.
    """

    spectra: bool = True
    references: bool = True
    threshold: float = Field(default=5.0, ge=2)
    monitor: Monitoring | None = None

    def run(self, data: Dataset) -> list[Exclusion]:
        if len(np.unique(data.samples)) < FEWEST:
            return []
        exclusions = self._faults(data) if self.spectra or self.references else []
        if self.monitor:
            exclusions += _beyond(self.monitor, *without(data, exclusions))
        return sorted(exclusions, key=lambda exclusion: exclusion.row)

    def _faults(self, data: Dataset) -> list[Exclusion]:
        odd = Oddness.of(data, self.threshold)
        heard = opinions(data, odd.far, self.threshold)
        genuine = odd.far & np.any([opinion.extreme for opinion in heard], axis=0)
        broken = _broken(odd, heard, genuine) & self.spectra
        exclusions = [Exclusion(row, None, odd.reason(row)) for row in np.flatnonzero(broken).tolist()]
        for name, y, opinion in zip(data.targets, data.y.T, heard, strict=True):
            for row in np.flatnonzero(opinion.wrong & ~broken & ~genuine & self.references).tolist():
                said = f"{opinion.predicted[row]:.4g} ± {2 * opinion.sd:.2g}"
                reason = f"the reference is {y[row]:.4g}, but the spectrum says {said}"
                exclusions.append(Exclusion(row, name, reason))
        return exclusions


def _broken(odd: Oddness, heard: list[Opinion], genuine: Mask) -> Mask:
    """`genuine` marks the far spectra that an extreme reference explains."""
    misread = odd.far & np.any([opinion.wrong for opinion in heard], axis=0)
    dimmed = (odd.gains != 1) & ~np.any([opinion.literal for opinion in heard], axis=0)
    noisy = odd.misshapen & odd.rough  # no composition explains a spike or noise
    broken: Mask = (odd.misshapen | misread) & ~genuine | noisy | dimmed
    return broken


def _beyond(settings: Monitoring, rest: Dataset, kept: Mask) -> list[Exclusion]:
    """The rows over a limit when they are held out. `kept` marks the rows of the whole that are in `rest`."""
    monitor = settings.fit(rest, folds(rest, 5, rest.seed))
    return [
        Exclusion(row, None, f"T² is {t2:.2g} and Q {q:.2g} times its limit")
        for row, (t2, q) in zip(np.flatnonzero(kept).tolist(), monitor.held_out / monitor.limits, strict=True)
        if max(t2, q) > 1
    ]
