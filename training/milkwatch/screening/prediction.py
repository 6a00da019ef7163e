"""What the other samples predict for each one, and how far off is usual."""

from dataclasses import dataclass

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.gram import Principal, RidgePath
from milkwatch_edge.arrays import Floats, Mask

FEWEST = 15  # samples: among fewer, none can be called unusual
FITTED_SAMPLES = 600


@dataclass(frozen=True, eq=False)
class Prediction:
    """A ridge fit's typical `error`, and each row's `values` and relative SD `spread` with its own sample left out."""

    error: float
    values: Floats
    spread: Floats


def robust_sd(values: Floats) -> float:
    """The SD that a normal distribution with this median absolute value has."""
    return float(1.4826 * np.median(np.abs(values)))


def held_out(view: Dataset, trusted: Mask) -> Prediction:
    means = view.take(trusted).averaged().at_most(FITTED_SAMPLES)
    path = RidgePath(Principal(means.x), means.y[:, 0])
    setting = int(path.merit().argmax())
    predicted, variance = path.predict(view.x, setting)
    residuals, variances = (table[:, setting] for table in path.held_out)
    place = np.full(view.samples.max() + 1, -1)
    place[means.samples] = np.arange(len(means))
    inside = place[view.samples] >= 0
    own = place[view.samples[inside]]
    # The sample's leave-one-out prediction, plus how this replicate differs from the sample's mean.
    predicted[inside] += (means.y[:, 0] - residuals - path.predict(means.x, setting)[0])[own]
    variance[inside] = variances[own]
    return Prediction(float(np.abs(residuals).mean()), predicted, np.sqrt(variance))
