"""Figures of predictions against references, and of the monitor's statistics."""

from collections.abc import Sequence

import numpy as np

from milkwatch import columns
from milkwatch.data.spectra import Spectra
from milkwatch.report.page import Figure, figure, with_unit
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.plot import GREY, ORANGE, Dots, Line, Rule, Scale
from milkwatch_edge.model.card import Limits, Target
from milkwatch_edge.model.verdict import Verdict


def timeline(spectra: Spectra) -> tuple[Scale, Floats]:
    """Each row's time if all have one that can be read, or else its number."""
    try:
        times = columns.times(spectra)
    except InputError:  # the command had no need of the times, so they must not cost it its report
        times = None
    if times is not None and not np.isnan(times).any() and np.ptp(times) > 0:
        return Scale("Time (UTC)", "time"), times
    return Scale("Row of the table", "whole"), np.arange(1.0, len(spectra) + 1)


def marked(x: Floats, y: Floats, odd: Mask, labels: tuple[str, str]) -> list[Dots]:
    """Dots for the ordinary rows and crosses for the `odd` ones."""
    return [Dots(x[~odd], y[~odd], labels[0]), Dots(x[odd], y[odd], labels[1], ORANGE, "cross")]


def agreement(
    target: Target, reference: Floats, predicted: Floats, odd: Mask, labels: tuple[str, str]
) -> list[Figure]:
    """Predicted against reference, and the residuals over the level."""
    both = np.array([reference, predicted])[:, np.isfinite(reference + predicted)]
    ends = [both.min(), both.max()] if both.size else []
    level = Scale(with_unit("Reference", target.unit))
    return [
        figure(
            "Predicted against reference",
            level,
            Scale(with_unit("Predicted", target.unit)),
            [Line(ends, ends, "1:1", GREY, 1), *marked(reference, predicted, odd, labels)],
        ),
        figure(
            "Residuals over level",
            level,
            residual_scale(target),
            [Rule(y=0, dashed=False), *marked(reference, predicted - reference, odd, labels)],
        ),
    ]


def residual_scale(target: Target) -> Scale:
    return Scale(with_unit("Predicted – reference", target.unit))


def over_time(
    target: Target, spectra: Spectra, residuals: Floats, odd: Mask, labels: tuple[str, str]
) -> Figure:
    scale, when = timeline(spectra)
    title = "Residuals over time" if scale.kind == "time" else "Residuals in the table's order"
    layers = marked(when, residuals, odd, labels)
    return figure(title, scale, residual_scale(target), [Rule(y=0, dashed=False), *layers])


def monitor(limits: Limits, statistics: Floats, others: Sequence[Dots] = (), note: str = "") -> Figure:
    """`statistics` is [rows, 2]: T² and Q."""
    t2, q = np.maximum(statistics, 1e-4 * np.array([limits.t2, limits.q])).T
    beyond = (t2 > limits.t2) | (q > limits.q)
    labels = f"Within both ({np.sum(~beyond & ~np.isnan(t2)):,})", f"Beyond a limit ({beyond.sum():,})"
    return figure(
        "T² against Q",
        Scale("T² (log scale)", "log", include=(limits.t2 / 10, limits.t2 * 1.5)),
        Scale("Q (log scale)", "log", include=(limits.q / 3, limits.q * 1.5)),
        [
            *marked(t2, q, beyond, labels),
            *others,
            Rule(limits.t2, limits.q, f"{limits.confidence * 100:g}% limits"),
        ],
        note=f"T² over {limits.t2:.4g} is an extreme amount of something known. "
        f"Q over {limits.q:.4g} is something that the model has not seen. {note}",
        wide=True,
        height=270,
    )


def statistics_of(verdicts: Sequence[Verdict]) -> Floats:
    return np.array([(verdict.t2, verdict.q) for verdict in verdicts], dtype=np.float64).reshape(-1, 2)


def values_of(verdicts: Sequence[Verdict], target: Target) -> Floats:
    return np.array([verdict.values.get(target.name, np.nan) for verdict in verdicts])


def flagged(verdicts: Sequence[Verdict]) -> Mask:
    return np.array([verdict.quality != "good" for verdict in verdicts], dtype=bool)
