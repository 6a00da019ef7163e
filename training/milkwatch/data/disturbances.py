"""What a spectrometer can do to a spectrum: move it along the axis, blur it, or change its response."""

from dataclasses import replace

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import runs, spacing

PAIRED_ROWS = 400


def slope(x: Floats, axis: Floats) -> Floats:
    """The derivative of spectra [n, channels] along the axis. No difference is taken across a gap."""
    slopes = np.zeros(x.shape)
    for run in runs(axis):
        if run.stop - run.start > 1:
            slopes[:, run] = np.gradient(x[:, run], axis[run], axis=1)
    return slopes


def changes(x: Floats, axis: Floats) -> dict[str, Floats]:
    """How spectra [n, channels] change for one unit of each disturbance, to first order.

    `shift` moves them toward higher positions, in the axis's unit. `blur` is the variance of a Gaussian, in that unit
    squared. `gain` is a share of the signal. `baseline` adds the spectra's root mean square.
    """
    slopes = slope(x, axis)
    baseline = np.full(x.shape, np.sqrt(np.mean(x**2)))
    return {"shift": -slopes, "blur": slope(slopes, axis) / 2, "gain": x, "baseline": baseline}


def usual_sizes(axis: Floats) -> dict[str, float]:
    """The size of each of `changes` that a sound instrument shows as it warms and ages.

    The shift is a tenth of a channel, which is a detector array's thermal drift. Where channels are few and far apart,
    as in a filter instrument, it is 0.04% of the axis.
    """
    step = min(float(np.median(spacing(axis))), float(np.ptp(axis)) / 250)
    return {"shift": step / 10, "blur": step**2 / 10, "gain": 0.02, "baseline": 0.002}


def with_shifts(data: Dataset, size: float) -> Dataset:
    """The data with its rows shifted along the axis, each way in turn, so that a fit learns to ignore a shift.

    Up to PAIRED_ROWS of them get a replicate that is shifted the other way. In a larger set, the rest cancel by chance.
    """
    if not size:
        return data
    rows = np.arange(len(data))
    paired = rows[:: len(data) // PAIRED_ROWS + 1]
    signs = (-1.0) ** rows
    shifted = data.take(np.concatenate([rows, paired]))
    change = slope(shifted.x, data.axis)
    change *= size * np.concatenate([signs, -signs[paired]])[:, None]
    return replace(shifted, x=np.add(change, shifted.x, out=change))
