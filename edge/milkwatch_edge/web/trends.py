"""Charts of an instrument's latest results."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import orjson

from milkwatch_edge.axis import runs
from milkwatch_edge.formats import plot
from milkwatch_edge.formats.plot import GREY, INK, ORANGE, Area, Dots, Rule, Scale
from milkwatch_edge.lines.line import Line
from milkwatch_edge.model.card import Card, Target
from milkwatch_edge.readings.plant import Instrument
from milkwatch_edge.web.markup import Html, figure
from milkwatch_edge.web.wording import titled

Published = Mapping[str, Any]  # a result message

WIDTH, HEIGHT = 460, 190
TIME = Scale("Received (UTC)", "time", margin=0.02)
SHADE, HIGHLIGHT = "#f3e3e3", "#f8d9b6"
NOTHING = (np.nan, np.nan)


class Trend:
    """A copy of the results that a line keeps, oldest first."""

    def __init__(self, line: Line) -> None:
        self.results: list[Published] = [orjson.loads(each) for each in line.trend.copy()]
        self._times = np.array([datetime.fromisoformat(r["received"]).timestamp() for r in self.results])
        self._qualities = np.array([result["quality"] for result in self.results])

    def of_target(self, target: Target, instrument: Instrument) -> Html:
        """Each reading is drawn against the specification of its own product."""
        name, times, good = target.name, self._times, self._qualities == "good"
        values = np.array([result["values"].get(name, np.nan) for result in self.results])
        intervals = np.array([result["intervals"].get(name, NOTHING) for result in self.results])
        intervals[~good] = np.nan
        products = (instrument.product(result.get("product")) for result in self.results)
        limits = np.array([each.specification.get(name, NOTHING) if each else NOTHING for each in products])
        # One air bubble must not flatten the rest of the trend.
        low, high = Scale(margin=0.5).span([intervals, limits] if good.any() else [values, limits])
        shown = np.clip(values, low, high)
        off = (values < low) | (values > high)
        layers: list[plot.Layer] = [
            self._without_values(*Scale(margin=0).span([shown, intervals, limits])),
            Area(times, intervals[:, 0], intervals[:, 1], "95% interval"),
            plot.Line(times, limits.T, "Specification" * bool(np.isfinite(limits).any()), INK, 0.9, True),
            plot.Line(times, np.where(good, values, np.nan), "Good"),
            Dots(times, np.where(good | off, np.nan, values), "Uncertain", ORANGE, "cross"),
            Dots(times[off], shown[off], "Off scale", ORANGE, "diamond"),
        ]
        return _figure(name, TIME, Scale(titled(target)), layers)

    def of_statistic(self, key: str, title: str) -> Html:
        ratios = np.array([np.nan if r[key] is None else r[key] / r[f"{key}_limit"] for r in self.results])
        ratios = np.maximum(ratios, 1e-3)  # a log scale has no zero
        layers: list[plot.Layer] = [
            Rule(y=1, label="Limit"),
            plot.Line(self._times, ratios),
            Dots(self._times, np.where(ratios > 1, ratios, np.nan), "Over the limit", ORANGE, "cross"),
        ]
        return _figure(title, TIME, Scale("Multiple of the limit", "log", include=(0.1, 2)), layers)

    def _without_values(self, low: float, high: float) -> Area:
        """A shade from each bad reading to the next reading."""
        edges = np.append(self._times, self._times[-1]).repeat(2)[1:-1]
        bad = np.where(self._qualities == "bad", 1, np.nan).repeat(2)
        return Area(edges, bad * low, bad * high, "No value" * ("bad" in self._qualities), SHADE)


def bands_chart(card: Card, bands: Sequence[Sequence[float]]) -> Html:
    """The bands over the one spectrum that a model file holds."""
    axis, probe = card.axis, np.array(card.probe.spectrum)
    edges = np.ravel([(*band, np.nan) for band in bands])
    low, high = (np.full(edges.size, end) for end in (probe.min(), probe.max()))
    layers: list[plot.Layer] = [
        Area(edges, low, high, "Behind the flag", HIGHLIGHT),
        *(
            plot.Line(axis.values[run], probe[run], "The model's probe spectrum" * (not run.start), GREY)
            for run in runs(np.array(axis.values))
        ),
    ]
    across = Scale(axis.unit or "Spectral axis", reverse=axis.unit == "cm-1", margin=0)
    return Html(plot.chart("Bands behind the flag", across, Scale(axis.signal or ""), layers, 2 * WIDTH, 150))


def _figure(title: str, x: Scale, y: Scale, layers: Sequence[plot.Layer]) -> Html:
    return figure(title, plot.chart(title, x, y, layers, WIDTH, HEIGHT))
