"""Which wavelengths a model uses, found by nudging spectra, so that it works for any kind of model."""

from collections.abc import Callable, Mapping

import numpy as np

from milkwatch.report.page import Figure, figure
from milkwatch.report.spectra import broken, spectral_scale
from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.plot import Area, Line, Scale
from milkwatch_edge.model.card import Axis

BANDS = 128
STARTS = 3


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
