"""The status page's charts, as SVG."""

from collections.abc import Sequence

import numpy as np

from milkwatch_edge.axis import runs
from milkwatch_edge.correction.control_chart import ACTION
from milkwatch_edge.correction.feedback import TargetBias
from milkwatch_edge.formats.plot import GREY, INK, ORANGE, Area, Dots, Layer, Line, Rule, Scale, chart
from milkwatch_edge.model.card import Card, Target
from milkwatch_edge.model.verdict import Band
from milkwatch_edge.readings.instrument import Instrument
from milkwatch_edge.readings.result import Result

WIDTH = 460
HEIGHT = 190
TIME = Scale("Received (UTC)", "time", margin=0.02)
SHADE = "#f3e3e3"
HIGHLIGHT = "#f8d9b6"
NOTHING = (np.nan, np.nan)


def titled(target: Target) -> str:
    return f"{target.name} ({target.unit})" if target.unit else target.name


def target_trend(results: Sequence[Result], target: Target, instrument: Instrument) -> str:
    """A target's latest values, each against the specification of its own product."""
    name = target.name
    times = np.array([result.received for result in results])
    good = np.array([result.quality == "good" for result in results])
    values = np.array([result.values.get(name, np.nan) for result in results])
    intervals = np.array([result.intervals.get(name, NOTHING) for result in results])
    intervals[~good] = np.nan
    products = (instrument.product(result.product) for result in results)
    limits = np.array(
        [each.config.specification.get(name, NOTHING) if each else NOTHING for each in products]
    )
    # One air bubble must not flatten the rest of the trend.
    low, high = Scale(margin=0.5).span([intervals, limits] if good.any() else [values, limits])
    shown = np.clip(values, low, high)
    off_scale = (values < low) | (values > high)
    specified = "Specification" if np.isfinite(limits).any() else ""
    layers: list[Layer] = [
        _bad_readings(results, *Scale(margin=0).span([shown, intervals, limits])),
        Area(times, intervals[:, 0], intervals[:, 1], label="95% interval"),
        Line(times, limits.T, label=specified, colour=INK, width=0.9, dashed=True),
        Line(times, np.where(good, values, np.nan), label="Good"),
        Dots(
            times, np.where(good | off_scale, np.nan, values), label="Uncertain", colour=ORANGE, mark="cross"
        ),
        Dots(times[off_scale], shown[off_scale], label="Off scale", colour=ORANGE, mark="diamond"),
    ]
    return chart(name, TIME, Scale(titled(target)), layers, width=WIDTH, height=HEIGHT)


def statistic_trend(results: Sequence[Result], name: str, title: str) -> str:
    """`t2` or `q` over its limit."""
    times = np.array([result.received for result in results])
    ratios = np.array([result.ratios.get(name, np.nan) for result in results])
    ratios = ratios.clip(min=1e-3)  # a log scale has no zero
    over = np.where(ratios > 1, ratios, np.nan)
    layers: list[Layer] = [
        Rule(y=1, label="Limit"),
        Line(times, ratios),
        Dots(times, over, label="Over the limit", colour=ORANGE, mark="cross"),
    ]
    scale = Scale("Multiple of the limit", "log", include=(0.1, 2))
    return chart(title, TIME, scale, layers, width=WIDTH, height=HEIGHT)


def flagged_bands(card: Card, bands: Sequence[Band]) -> str:
    """The bands over the one spectrum that a model file holds."""
    axis = card.axis
    probe = np.array(card.probe.spectrum)
    edges = np.ravel([(*band, np.nan) for band in bands])
    low, high = (np.full(edges.size, end) for end in (probe.min(), probe.max()))
    layers: list[Layer] = [Area(edges, low, high, label="Behind the flag", colour=HIGHLIGHT)]
    for run in runs(np.array(axis.values)):
        label = "" if run.start else "The model's probe spectrum"
        layers.append(Line(axis.values[run], probe[run], label=label, colour=GREY))
    across = Scale(axis.unit or "Spectral axis", reverse=axis.unit == "cm-1", margin=0)
    return chart(
        "Bands behind the flag", across, Scale(axis.signal or ""), layers, width=2 * WIDTH, height=150
    )


def lab_errors(title: str, bias: TargetBias, shadow: TargetBias | None) -> str:
    """The errors before correction, so the action limits lie about what the correction now takes away."""
    centre = -bias.correction
    ends = min(bias.times), max(bias.times)
    layers: list[Layer] = [
        Rule(y=centre + ACTION * bias.rmse, label="Action limits"),
        Rule(y=centre - ACTION * bias.rmse),
        Rule(y=centre, label="Corrected for" if centre else "", dashed=False),
        Line(ends, [bias.estimate.value] * 2, label="Bias now", colour=ORANGE, width=2),
    ]
    if shadow:
        layers.append(Dots(shadow.times, shadow.errors, label="Shadow", colour=GREY, mark="diamond"))
    layers.append(Dots(bias.times, bias.errors, label="Model"))
    scales = Scale("Measured (UTC)", "time"), Scale("Model – lab", include=(0,))
    return chart(title, *scales, layers, width=WIDTH, height=HEIGHT)


def _bad_readings(results: Sequence[Result], low: float, high: float) -> Area:
    """A shade from each bad reading to the next reading."""
    times = [result.received for result in results]
    edges = np.repeat([*times, times[-1]], 2)[1:-1]
    bad = np.repeat([1 if result.quality == "bad" else np.nan for result in results], 2)
    label = "No value" if np.isfinite(bad).any() else ""
    return Area(edges, bad * low, bad * high, label=label, colour=SHADE)
