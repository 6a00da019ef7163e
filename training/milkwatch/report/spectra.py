"""Figures over the spectral axis: spectra as measured, and after each preprocessing step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from milkwatch.report.page import Figure, figure
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.axis import runs
from milkwatch_edge.formats.plot import Area, Line, Scale
from milkwatch_edge.model.card import Axis
from milkwatch_edge.model.verdict import refusals

if TYPE_CHECKING:  # the steps import scikit-learn, which `validate` does without
    from milkwatch.steps import Step

DRAWN = 12
LONGEST_NM = 2700  # near-infrared instruments end before this, so an axis that goes on is in wavenumbers
SHORTEST = 100  # an axis that starts lower may just number its channels
UNITS = {"nm": "nm", "um": "µm", "cm-1": "cm⁻¹"}
BANDS = 128
STARTS = 3


def spread(rows: Indices, most: int = DRAWN) -> Indices:
    """At most so many of the rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def readable(x: Floats, rows: Indices) -> Floats:
    """Those of the rows that a model would take."""
    return np.delete(x[rows], list(refusals(x[rows])), axis=0)


def spectral_scale(axis: Axis) -> Scale:
    """Wavenumbers fall from left to right, and wavelengths rise. In doubt, the table's order stands."""
    if axis.unit is None and min(axis.values) >= SHORTEST and max(axis.values) > LONGEST_NM:
        return Scale("Spectral axis (no unit given; taken as cm⁻¹)", reverse=True, margin=0)
    if axis.unit is None:
        return Scale("Spectral axis (unit not given)", reverse=axis.values[0] > axis.values[-1], margin=0)
    wavenumbers = axis.unit == "cm-1"
    label = f"{'Wavenumber' if wavenumbers else 'Wavelength'} ({UNITS[axis.unit]})"
    return Scale(label, reverse=wavenumbers, margin=0)


def broken(positions: Floats, x: Floats) -> tuple[Floats, Floats]:
    """The axis and spectra [..., channels] with NaN in each gap, so that no line crosses one."""
    gaps = [run.start for run in runs(positions)[1:]] if len(positions) > 1 else []
    return np.insert(positions, gaps, np.nan), np.insert(x, gaps, np.nan, axis=-1)


def _lines(positions: Floats, x: Floats, label: str = "") -> Line:
    return Line(*broken(positions, x), label, width=0.8, opacity=0.5 if len(x) > 1 else 1)


def raw(axis: Axis, x: Floats, others: Sequence[Line] = (), *, label: str = "", wide: bool = False) -> Figure:
    signal = Scale((axis.signal or "signal, as measured").capitalize())
    layers = [*others, _lines(np.array(axis.values), x, label)]
    return figure("Raw", spectral_scale(axis), signal, layers, wide=wide, height=230 if wide else 190)


def stages(axis: Axis, x: Floats, steps: Sequence[Step], prefix: str = "") -> Iterator[Figure]:
    """Spectra [N, channels] after each of the fitted steps."""
    scale = spectral_scale(axis)
    for number, step in enumerate(steps, 1):
        with np.errstate(all="ignore"):
            x = step.apply(x)
        positions = step.axis_
        if np.array_equal(positions, np.arange(len(positions))) and 0 not in axis.values:
            scale, positions = Scale("Component", "whole"), positions + 1
        title = f"{prefix}{number}. {step}"
        yield figure(title, scale, Scale("Signal after this step"), [_lines(positions, x)], height=190)


def sensitivities(outputs: Callable[[Floats], Mapping[str, Floats]], x: Floats) -> dict[str, Floats]:
    """How far each column of `values` and `probabilities` moves when a band rises by its SD: [columns, channels].

    It is the root mean square over a few of the spectra x. Bands are overlapping triangles, since a step would
    excite a derivative filter. The nudge is a whole SD, since a tree does not feel a small one.
    """
    channels = np.arange(x.shape[1])
    centres = np.linspace(0, channels[-1], min(BANDS, len(channels)))
    bands = np.maximum(1 - np.abs(channels - centres[:, None]) / centres[1], 0)
    nudges = np.vstack([np.zeros(len(channels)), bands * x.std(axis=0)])
    by_distance = np.argsort(np.abs(x - np.median(x, axis=0)).sum(axis=1))
    answers = [outputs(x[row] + nudges) for row in by_distance[np.arange(STARTS) * len(x) // (STARTS + 1)]]
    return {
        name: np.sqrt(np.mean([(each[name][1:] - each[name][0]) ** 2 for each in answers], axis=0)).T @ bands
        for name in ("values", "probabilities")
        if name in answers[0]
    }


def usage(axis: Axis, sensitivity: Floats, mean: Floats, label: str, *, wide: bool = False) -> Figure:
    outline = (mean - mean.min()) / np.ptp(mean) * sensitivity.max()
    positions, (sensitivity, outline) = broken(np.array(axis.values), np.array([sensitivity, outline]))
    return figure(
        "Wavelengths that the model uses",
        spectral_scale(axis),
        Scale(label, include=(0,)),
        [
            Area(positions, 0 * outline, outline, "Mean spectrum (scaled)"),
            Line(positions, sensitivity, "Effect of 1 SD", width=1.2),
        ],
        wide=wide,
    )
