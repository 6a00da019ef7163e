"""Simulated disturbances of a spectrometer, from tiny to gross. They share no code with the monitor's own."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import convolve1d

from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.axis import runs
from milkwatch_edge.model.verdict import Verdict

SIZES = np.geomspace(0.002, 1, 24) * (-1) ** np.arange(24)


def band(axis: Floats, centre: float, width: float) -> Floats:
    """A Gaussian of height 1."""
    return np.exp(-(((axis - centre) / width) ** 2) / 2)


def across(axis: Floats) -> Floats:
    """From -1 at the lowest position to 1 at the highest."""
    return np.interp(axis, [axis.min(), axis.max()], [-1, 1])


def warped(x: Floats, axis: Floats, channels: Floats | float) -> Floats:
    """Each channel read that many channels further on."""
    out = x.copy()
    for run in runs(axis):
        places = np.arange(run.stop - run.start)
        out[:, run] = CubicSpline(places, x[:, run], axis=1)(
            places + np.broadcast_to(channels, axis.shape)[run]
        )
    return out


def blurred(x: Floats, axis: Floats, variance: float) -> Floats:
    """By a Gaussian of that variance, in channels squared."""
    out = x.copy()
    passes = int(np.ceil(4 * variance))
    side = variance / passes / 2
    for run in runs(axis):
        for _ in range(passes):
            out[:, run] = convolve1d(out[:, run], [side, 1 - 2 * side, side], axis=1, mode="nearest")
    return out


def _water_band(axis: Floats) -> Floats:
    return band(axis, centre=1450 if axis.max() < 2600 else 1640, width=45)


def _spiked(x: Floats, _axis: Floats, size: float) -> Floats:
    channels = np.random.default_rng(0).integers(x.shape[1], size=len(x))
    return x + size * x.std() * np.eye(x.shape[1])[channels]


# Each takes spectra, their axis, and a size of at most 1.
KINDS: dict[str, Callable[[Floats, Floats, float], Floats]] = {
    "shift": lambda x, axis, size: warped(x, axis, 2 * size),
    "blur": lambda x, axis, size: blurred(x, axis, 4 * abs(size)),
    "gain": lambda x, axis, size: x * (1 + size / 2),
    "tilt": lambda x, axis, size: x * (1 + size / 2 * across(axis)),
    "water band": lambda x, axis, size: warped(x, axis, 4 * size * _water_band(axis)),
    "spike": _spiked,
    "substance": lambda x, axis, size: x + abs(size) * x.std() / 5 * band(across(axis), -0.6, 0.02),
    # The monitor was not developed on these four.
    "stretch": lambda x, axis, size: warped(x, axis, 3 * size * across(axis)),
    "fringes": lambda x, axis, size: x * (1 + size / 10 * np.sin(2 * np.pi * np.arange(axis.size) / 17)),
    "saturation": lambda x, axis, size: x * (1 - size / 2 * x / x.max()),
    "stray light": lambda x, axis, size: x + abs(size) / 5 * x.mean(axis=1, keepdims=True),
}
CAUSES = {
    name: name for name in ("shift", "blur", "gain", "tilt", "spike", "substance")
}  # what each should be called


def wrongly_good(verdicts: Sequence[Verdict], undisturbed: Sequence[Verdict], references: Floats) -> Mask:
    """Which readings are `good`, yet off by over twice their half-width in a target that was not so undisturbed."""

    def off(verdict: Verdict, row: Floats) -> Mask:
        low, high = np.array(list(verdict.intervals.values())).T
        return np.asarray(np.abs((low + high) / 2 - row) > high - low)

    return np.array(
        [
            now.quality == "good" and before.quality != "bad" and (off(now, row) & ~off(before, row)).any()
            for now, before, row in zip(verdicts, undisturbed, references, strict=True)
        ]
    )
