"""The asymmetric least squares baseline."""

from typing import Annotated

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array, namespace, repeated
from milkwatch.part import Positive, Share
from milkwatch.steps.base import Step
from milkwatch.steps.filters import neighbours
from milkwatch.steps.whittaker import Whittaker
from milkwatch_edge.errors import InputError

STIFFEST = 1e12  # smoothness over the smaller weight: beyond this, float64 loses the weights


class ALS(Step):
    """Subtract a smooth baseline that runs under the peaks (Eilers and Boelens, 2005), within each run of the axis.

    More `smoothness` (lambda) makes it stiffer. Points above it weigh `asymmetry` (p), and the others 1 - p.
    It is fitted `iterations` times, the first with equal weights, or until the weights stay the same.
    """

    name = "als"
    stateless = True
    smoothness: Positive = 1e6
    asymmetry: Share = 0.01
    iterations: Annotated[int, Field(ge=1, le=1000)] = 10

    def learn(self, data: Dataset) -> None:
        if self.smoothness > STIFFEST * min(self.asymmetry, 1 - self.asymmetry):
            raise InputError(
                f"{self}: smoothness may be at most {STIFFEST:g} times asymmetry, or 1 - asymmetry"
            )
        first = neighbours(data.axis)
        bends = np.isin(np.arange(len(data.axis)), np.intersect1d(first, first + 1))
        self.smoother_ = Whittaker(float(self.smoothness), bends)

    def apply(self, x: Array) -> Array:
        xp = namespace(x)

        def refit(count: Array, baseline: Array, weights: Array, previous: Array) -> tuple[Array, ...]:
            baseline = self.smoother_.improved(baseline, x, weights)
            sides = xp.where(x > baseline, xp.asarray(self.asymmetry), xp.asarray(1 - self.asymmetry))
            following = xp.where(count < self.iterations - 1, sides, weights)
            return xp.sum(xp.abs(weights - previous)) > 0, baseline, following, weights

        # The last weights are fitted twice, which removes the solver's error.
        zeros = x * 0.0
        return x - repeated(refit, (zeros, zeros + 1.0, zeros), self.iterations + 1)[0]
