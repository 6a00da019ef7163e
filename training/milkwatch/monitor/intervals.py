"""95% prediction intervals from held-out errors. They widen with the spectrum's distance from the calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from milkwatch.numerics.arrays import Array, namespace
from milkwatch_edge.arrays import Floats

COVERAGE = 0.95
GROWTHS = np.array([0.5, 1, 2, 4, 8])


def distance(outputs: Mapping[str, Array], limits: Floats) -> Array:
    """Each spectrum's distance from the calibration [N]: T²/limit + Q/limit, for `limits` [T², Q]."""
    return outputs["t2"] / float(limits[0]) + outputs["q"] / float(limits[1])


@dataclass(frozen=True, eq=False)
class Intervals:
    """Each target's interval, whose half-width is `widths` * sqrt(1 + `growths` * distance), in the target's unit."""

    widths: Floats
    growths: Floats

    @classmethod
    def of(cls, residuals: Floats, distances: Floats, samples: list[int]) -> Self:
        """Fit to residuals [rows, targets], NaN where blank, and how many samples each target has.

        The growth is the likeliest under Laplace errors. The width is the conformal quantile of the scaled errors,
        or Student's bound where too few samples reach that quantile.
        """
        widths = []
        growths = []
        for column, count in zip(residuals.T, samples, strict=True):
            known = ~np.isnan(column)
            shapes = np.sqrt(1 + GROWTHS[:, None] * distances[known])
            scaled = np.abs(column[known]) / shapes
            best = np.argmin(np.log(scaled.mean(axis=1) + 1e-300) + np.log(shapes).mean(axis=1))
            width = np.quantile(scaled[best], COVERAGE, method="weibull")
            if count + 1 < 1 / (1 - COVERAGE):
                width = max(width, stdtrit(count, (1 + COVERAGE) / 2) * np.sqrt(np.mean(scaled[best] ** 2)))
            widths.append(width)
            growths.append(GROWTHS[best])
        return cls(np.array(widths), np.array(growths))

    def half_widths(self, distances: Array) -> Array:
        """[N] -> [N, targets]."""
        xp = namespace(distances)
        return xp.asarray(self.widths) * xp.sqrt(1 + distances[:, None] * xp.asarray(self.growths))
