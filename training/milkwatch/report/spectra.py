"""Charts over the spectral axis: spectra as measured and after each step, and the wavelengths that a model uses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from milkwatch.report.page import Chart, chart
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.axis import runs
from milkwatch_edge.formats.plot import ORANGE, Area, Line, Scale
from milkwatch_edge.model.card import Axis
from milkwatch_edge.model.verdict import refusals

if TYPE_CHECKING:  # the steps import scikit-learn, which `validate` does without
    from milkwatch.steps import Step

MOST_DRAWN = 12
LONGEST_NM = 2700  # near-infrared instruments end before this, so an axis that goes on is in wavenumbers
SHORTEST = 100  # an axis that starts lower may just number its channels
UNITS = {"nm": "nm", "um": "µm", "cm-1": "cm⁻¹"}
SENSITIVITY_BANDS = 128
SENSITIVITY_SPECTRA = 3


def evenly_spaced(rows: Indices, most: int = MOST_DRAWN) -> Indices:
    """At most `most` of the rows, evenly spaced."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def readable(x: Floats, rows: Indices) -> Floats:
    """The spectra in these rows of x [N, channels], without those that a model would refuse."""
    return np.delete(x[rows], list(refusals(x[rows])), axis=0)


def spectral_scale(axis: Axis) -> Scale:
    """The chart's axis: wavenumbers fall from left to right, wavelengths rise, and others keep the table's order."""
    if axis.unit is None and min(axis.values) >= SHORTEST and max(axis.values) > LONGEST_NM:
        return Scale("Spectral axis (no unit given; taken as cm⁻¹)", reverse=True, margin=0)
    if axis.unit is None:
        return Scale("Spectral axis (unit not given)", reverse=axis.values[0] > axis.values[-1], margin=0)
    wavenumbers = axis.unit == "cm-1"
    label = f"{'Wavenumber' if wavenumbers else 'Wavelength'} ({UNITS[axis.unit]})"
    return Scale(label, reverse=wavenumbers, margin=0)


def with_gaps(positions: Floats, x: Floats) -> tuple[Floats, Floats]:
    """The axis and spectra [..., channels] with NaN in each gap, so that no line crosses one."""
    gaps = [run.start for run in runs(positions)[1:]] if len(positions) > 1 else []
    return np.insert(positions, gaps, np.nan), np.insert(x, gaps, np.nan, axis=-1)


def _lines(positions: Floats, x: Floats, label: str = "") -> Line:
    return Line(*with_gaps(positions, x), label, width=0.8, opacity=0.5 if len(x) > 1 else 1)


def raw_chart(
    axis: Axis,
    x: Floats,
    flagged: Floats | None = None,
    *,
    labels: tuple[str, str] = ("", ""),
    wide: bool = False,
) -> Chart:
    """Spectra [N, channels] as measured, over dashed `flagged` ones. `labels` name the two sets."""
    positions = np.array(axis.values)
    layers = [_lines(positions, x, labels[0])]
    if flagged is not None and len(flagged):
        layers.insert(
            0, Line(*with_gaps(positions, flagged), labels[1], colour=ORANGE, width=0.8, dashed=True)
        )
    signal = Scale((axis.signal or "signal, as measured").capitalize())
    return chart("Raw", layers, x=spectral_scale(axis), y=signal, wide=wide, height=230 if wide else 190)


def step_charts(axis: Axis, x: Floats, steps: Sequence[Step], *, prefix: str) -> Iterator[Chart]:
    """A chart of the spectra [N, channels] after each of the fitted steps."""
    scale = spectral_scale(axis)
    for number, step in enumerate(steps, 1):
        with np.errstate(all="ignore"):
            x = step.apply(x)
        positions = step.axis_
        if np.array_equal(positions, np.arange(len(positions))) and 0 not in axis.values:
            scale = Scale("Component", "whole")
            positions = positions + 1
        title = f"{prefix}{number}. {step}"
        yield chart(title, [_lines(positions, x)], x=scale, y=Scale("Signal after this step"), height=190)


def sensitivities(outputs: Callable[[Floats], Mapping[str, Floats]], x: Floats) -> dict[str, Floats]:
    """How far each column of `values` and `probabilities` moves when a band rises by its SD: [columns, channels].

    It is the root mean square over a few of the spectra x, so it works for any kind of model. Bands are overlapping
    triangles, since a derivative would amplify a sharp edge. They rise by a whole SD, since a tree ignores less.
    """
    channels = np.arange(x.shape[1])
    centres = np.linspace(0, channels[-1], min(SENSITIVITY_BANDS, len(channels)))
    bands = np.maximum(1 - np.abs(channels - centres[:, None]) / centres[1], 0)
    increments = np.vstack([np.zeros(len(channels)), bands * x.std(axis=0)])
    by_distance = np.argsort(np.abs(x - np.median(x, axis=0)).sum(axis=1))
    rows = by_distance[np.arange(SENSITIVITY_SPECTRA) * len(x) // (SENSITIVITY_SPECTRA + 1)]
    results = [outputs(x[row] + increments) for row in rows]
    return {
        name: np.sqrt(np.mean([(each[name][1:] - each[name][0]) ** 2 for each in results], axis=0)).T @ bands
        for name in ("values", "probabilities")
        if name in results[0]
    }


def sensitivity_chart(axis: Axis, sensitivity: Floats, mean: Floats, *, label: str) -> Chart:
    """One row of `sensitivities`, over the outline of the `mean` spectrum. Both are [channels]."""
    outline = (mean - mean.min()) / np.ptp(mean) * sensitivity.max()
    positions, (sensitivity, outline) = with_gaps(np.array(axis.values), np.array([sensitivity, outline]))
    area = Area(positions, 0 * outline, outline, label="Mean spectrum (scaled)")
    line = Line(positions, sensitivity, "Effect of 1 SD", width=1.2)
    y = Scale(label, include=(0,))
    return chart("Wavelengths that the model uses", [area, line], x=spectral_scale(axis), y=y)
