"""Charts of predictions against references, and of the monitor's T² and Q."""

from collections.abc import Iterator, Sequence

import numpy as np

from milkwatch import columns
from milkwatch.data.spectra import Spectra
from milkwatch.report.page import Chart, chart
from milkwatch.report.wording import with_unit
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.plot import GREY, ORANGE, Dots, Layer, Line, Rule, Scale
from milkwatch_edge.model.card import Limits, Target
from milkwatch_edge.model.verdict import Verdict

ZERO = Rule(y=0, dashed=False)


def time_axis(spectra: Spectra) -> tuple[Scale, Floats]:
    """An axis, and each row's position on it: its time if every row has one, or else its number."""
    try:
        times = columns.times(spectra)
    except InputError:  # the command did not need the times, so unreadable ones must not stop its report
        times = None
    if times is not None and not np.isnan(times).any() and np.ptp(times) > 0:
        return Scale("Time (UTC)", "time"), times
    return Scale("Row of the table", "whole"), np.arange(1.0, len(spectra) + 1)


def dots_and_crosses(x: Floats, y: Floats, crossed: Mask, *, labels: tuple[str, str]) -> list[Layer]:
    """A dot for each point, or a cross where `crossed` is true. `labels` name the dots and the crosses."""
    crosses = Dots(x[crossed], y[crossed], labels[1], colour=ORANGE, mark="cross")
    return [Dots(x[~crossed], y[~crossed], labels[0]), crosses]


def agreement_charts(
    target: Target, reference: Floats, predicted: Floats, *, crossed: Mask, labels: tuple[str, str]
) -> Iterator[Chart]:
    """The predictions, and then the residuals, against the references. Each array is [rows]."""
    both = np.array([reference, predicted])[:, np.isfinite(reference + predicted)]
    ends = [both.min(), both.max()] if both.size else []
    x, y = Scale(with_unit("Reference", target.unit)), Scale(with_unit("Predicted", target.unit))
    dots = dots_and_crosses(reference, predicted, crossed, labels=labels)
    yield chart(
        "Predicted against reference", [Line(ends, ends, "1:1", colour=GREY, width=1), *dots], x=x, y=y
    )
    dots = dots_and_crosses(reference, predicted - reference, crossed, labels=labels)
    yield chart("Residuals over level", [ZERO, *dots], x=x, y=residual_scale(target))


def residual_scale(target: Target) -> Scale:
    return Scale(with_unit("Predicted – reference", target.unit))


def time_chart(
    target: Target, spectra: Spectra, residuals: Floats, *, crossed: Mask, labels: tuple[str, str]
) -> Chart:
    """The residuals [rows] over time, or else in the table's order."""
    scale, positions = time_axis(spectra)
    title = "Residuals over time" if scale.kind == "time" else "Residuals in the table's order"
    dots = dots_and_crosses(positions, residuals, crossed, labels=labels)
    return chart(title, [ZERO, *dots], x=scale, y=residual_scale(target))


def monitor_chart(limits: Limits, statistics: Floats, others: Sequence[Dots] = (), note: str = "") -> Chart:
    """Q against T², with their limits. `statistics` is [rows, 2]: T² and Q."""
    t2, q = np.maximum(statistics, 1e-4 * np.array([limits.t2, limits.q])).T
    beyond = (t2 > limits.t2) | (q > limits.q)
    labels = f"Within both ({np.sum(~beyond & ~np.isnan(t2)):,})", f"Beyond a limit ({beyond.sum():,})"
    rule = Rule(x=limits.t2, y=limits.q, label=f"{limits.confidence * 100:g}% limits")
    return chart(
        "T² against Q",
        [*dots_and_crosses(t2, q, beyond, labels=labels), *others, rule],
        x=Scale("T² (log scale)", "log", include=(limits.t2 / 10, limits.t2 * 1.5)),
        y=Scale("Q (log scale)", "log", include=(limits.q / 3, limits.q * 1.5)),
        note=f"T² over {limits.t2:.4g} is an extreme amount of something known. "
        f"Q over {limits.q:.4g} is something that the model has not seen. {note}",
        wide=True,
        height=270,
    )


def flagged(verdicts: Sequence[Verdict]) -> Mask:
    return np.array([verdict.quality != "good" for verdict in verdicts], dtype=bool)
