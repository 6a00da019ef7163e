"""Steps that scale each channel by what the training spectra show."""

import numpy as np

from milkwatch.affine import Affine
from milkwatch.dataset import Dataset
from milkwatch.part import parameters
from milkwatch.steps.base import AffineStep
from milkwatch_edge.axis import Floats


def inverse_spread(spread: Floats) -> Floats:
    """1 / spread, and 0 for a channel that varies only by rounding."""
    varies = spread > 1e-9 * spread.max()
    return np.where(varies, 1 / np.where(varies, spread, 1), 0)


@parameters
class Autoscale(AffineStep):
    """Each channel to mean 0 and SD 1. A constant channel becomes 0."""

    name = "autoscale"

    def affine(self, data: Dataset) -> Affine:
        spread = (data.x - data.x[0]).std(axis=0)  # exactly 0 for a constant, whose mean may be rounded
        return Affine.scaling(inverse_spread(spread), data.x.mean(axis=0))
