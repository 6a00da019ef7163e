"""How small a scale a step may divide by. Below those of training, it magnifies noise and whatever else is left."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.monitor.limits import limit
from milkwatch.numerics.arrays import Array, namespace, row_maxima
from milkwatch.pipelines.views import Chain, split, through
from milkwatch.steps import Step
from milkwatch.steps.base import TINY, Dividing, Scales
from milkwatch_edge.arrays import Floats, Mask

LOW = 0.05  # the quantile of a scale that counts as ordinarily small
HARMLESS = 2.0  # a step may always magnify this many times more than it does there
MOST = 1e3  # ratios stop here, so that a scale of zero gives a finite Q
FITTED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Floors:
    """The `least` [k] that each step's scales may be, and each training row's ratio `held_out` [rows, 1]."""

    least: dict[Step, Floats]
    held_out: Floats

    @classmethod
    def of(cls, chains: Iterable[Chain], data: Dataset, splits: list[Mask], confidence: float) -> Self | None:
        """None if no step of the fitted chains divides. Each step's floors are set from held-out rows."""
        scales: Scales = {}
        for trunk in sorted((split(chain)[0] for chain in chains), key=len, reverse=True):
            if any(isinstance(step, Dividing) and step not in scales for step in trunk):
                through(trunk, data.x, scales)
        least, worst = {}, np.zeros((len(data), 1))
        for step, seen in scales.items():
            ratios = np.empty(worst.shape)
            for held in splits:
                ratios[held] = _ratio(_low(seen[~held]), seen[held])
            allowed = max(HARMLESS, limit(ratios[:, 0], len(np.unique(data.samples)), confidence))
            least[step], worst = _low(seen) / allowed, np.maximum(worst, ratios / allowed)
        return cls(least, worst) if least else None

    def ratios(self, scales: Scales) -> Array:
        """[N, 1]: over 1 where any scale is under its floor."""
        seen = [scales[step] for step in self.least]
        return _ratio(np.concatenate([*self.least.values()]), namespace(seen[0]).concat(seen, axis=1))


def _low(scales: Floats) -> Floats:
    low: Floats = np.quantile(scales[:: len(scales) // FITTED_ROWS + 1], LOW, axis=0)
    return low


def _ratio(least: Floats, scales: Array) -> Array:
    xp = namespace(scales)
    return row_maxima(xp.asarray(least) / xp.maximum(scales, xp.asarray(least / MOST + TINY)))
