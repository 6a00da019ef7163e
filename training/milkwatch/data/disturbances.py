"""What a spectrometer can do to a spectrum: move it along the axis, blur it, or change its response."""

from dataclasses import replace

import numpy as np

from milkwatch.data.dataset import Dataset, codes
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import runs, spacing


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

    The shift is a thirtieth of a channel, which is a detector array's thermal drift. Where channels are few and far
    apart, as in a filter instrument, the axis counts as having 250.
    """
    step = min(float(np.median(spacing(axis))), float(np.ptp(axis)) / 250)
    return {"shift": step / 30, "blur": step**2 / 10, "gain": 0.02, "baseline": 0.002}


def with_shifts(data: Dataset, size: float) -> Dataset:
    """The data with its samples shifted along the axis by `size`, each way in turn.

    A search then meets a shift as it meets any other interference, and learns to ignore it.
    """
    if not size:
        return data
    change = slope(data.x, data.axis)
    change *= size * (-1.0) ** codes(data.samples)[:, None]
    return replace(data, x=np.add(change, data.x, out=change))
