"""Charts as inline SVG, with no script, style sheet or outside asset. Every label is escaped.

A chart's size is bounded by its pixels and not by its data. Whatever is not finite is left out, and breaks a line.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.times import DAY

# The colours differ in lightness too, so that they can be told apart in a grey print.
INK, BLUE, ORANGE, GREY, PALE = "#1c2530", "#24598f", "#d4700f", "#9aa5b1", "#dfe6ee"
CHARACTER_WIDTH = 6.2  # pixels, on average
MANY_DOTS = 2000  # more than this are drawn on a coarser grid
# The seconds between the ticks of a time axis.
TIME_STEPS = [1, 5, 15, 60, 300, 900, 1800] + [3600 * hours for hours in (1, 3, 6, 12, 24, 48, 96, 168)]
DASHES = 'stroke-dasharray="5 4"'
MARKS = {"dot": ("h0", 4.5), "cross": ("m-3-3l6 6m0-6l-6 6", 1.5), "diamond": ("m0-4l4 4-4 4-4-4z", 1.3)}

ToPixels = Callable[[ArrayLike], Floats]


class Layer(Protocol):
    """Something drawn in a chart, such as a line or a set of dots."""

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        """The x and the y values that must be in view."""

    def svg(self, x: ToPixels, y: ToPixels) -> str: ...

    def legend(self) -> tuple[str, str]:
        """The layer's label, which may be empty, and the SVG of its symbol, centred on the origin."""


@dataclass(frozen=True)
class Scale:
    """One axis of a chart. It always shows the values in `include`, with a `margin` as a share of its length.

    A `time` axis takes epoch seconds and shows UTC. `names`, if given, label the values 0, 1, 2...
    """

    label: str = ""
    kind: Literal["linear", "whole", "log", "time"] = "linear"
    reverse: bool = False
    include: tuple[float, ...] = ()
    names: Sequence[str] = ()
    margin: float = 0.04

    def transformed(self, values: ArrayLike) -> Floats:
        """The values, or their logarithms on a log axis, with NaN for any that cannot be drawn."""
        plain = np.asarray(values, dtype=np.float64)
        plain = np.where(np.abs(plain) < 1e100, plain, np.nan)
        return np.log10(np.where(plain > 1e-100, plain, np.nan)) if self.kind == "log" else plain

    def span(self, extents: Sequence[ArrayLike]) -> tuple[float, float]:
        """The two ends of an axis that shows all of `extents`, as transformed values."""
        if self.names:
            return -0.5, len(self.names) - 0.5
        seen = np.concatenate([self.transformed(values).ravel() for values in (self.include, *extents)])
        low, high = (np.nanmin(seen), np.nanmax(seen)) if np.isfinite(seen).any() else (0.0, 1.0)
        if high - low > 1e-12 * abs(high) + (1e-12 if self.kind == "log" else 1e-100):
            margin = self.margin * (high - low)
        else:  # all values are equal; a fixed margin would be lost in the rounding of a large one
            margin = max(abs(high) / 1e9, 60) if self.kind == "time" else max(abs(high) / 10, 1e-3)
        return float(low - margin), float(high + margin)

    def to_pixels(self, span: tuple[float, float], start: float, end: float) -> ToPixels:
        start, end = (end, start) if self.reverse else (start, end)
        return lambda values: (
            start + (self.transformed(values) - span[0]) / (span[1] - span[0]) * (end - start)
        )

    def ticks(self, span: tuple[float, float], count: float) -> list[tuple[float, str]]:
        """About `count` round values, each with its text, and more where that would give fewer than three."""
        if self.names:
            return [(at, _shortened(name, 30)) for at, name in enumerate(self.names)]
        ticks = self._ticks(span, count)
        fewest = 2 if self.kind == "time" else 3
        return ticks if len(ticks) >= fewest else self._ticks(span, 1.7 * count)

    def _ticks(self, span: tuple[float, float], count: float) -> list[tuple[float, str]]:
        least = (span[1] - span[0]) / count
        if self.kind == "time":
            step = next((s for s in TIME_STEPS if s >= 1.4 * least), DAY * _round_step(1.4 * least / DAY))
            form = "%Y-%m-%d" if step >= DAY else "%d %b %H:%M" if step >= 60 else "%H:%M:%S"
            dated = (at for at in _multiples(span, step) if -6e10 < at < 2.5e11)  # the years 69 to 9892
            return [(at, datetime.fromtimestamp(at, UTC).strftime(form)) for at in dated]
        if self.kind == "log":
            values = [10.0**power for power in _multiples(span, math.ceil(least))]
            if len(values) < 3:
                values = [m * 10.0**p for p in _multiples((span[0] - 1, span[1]), 1) for m in (1, 2, 5)]
                values = [value for value in values if span[0] <= math.log10(value) <= span[1]]
            if len(values) < 2:
                return Scale().ticks((10 ** span[0], 10 ** span[1]), count)
        else:
            values = _multiples(span, _round_step(max(least, 1) if self.kind == "whole" else least))
        return [(value, f"{value:.9g}") for value in values]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * m for m in (1, 2, 5, 10) if power * m >= least * 0.8)


def _multiples(span: tuple[float, float], step: float) -> list[float]:
    return [k * step for k in range(math.ceil(span[0] / step), math.floor(span[1] / step) + 1)]


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _stroke(path: str, colour: str, width: float, *, extra: str = "") -> str:
    return f'<path d="{path}" fill="none" stroke="{escape(colour)}" stroke-width="{width}" {extra}/>'


def _paths(x: Floats, y: Floats) -> list[str]:
    """The SVG points of each unbroken run. Each column of pixels keeps only its highest and lowest point."""
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not known.size:
        return []
    paths = []
    for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
        column = np.append(0, np.cumsum(np.diff(x[run].round()) != 0))
        order = np.lexsort((y[run], column))
        edge = np.diff(column, prepend=-1, append=-1) != 0
        kept = run[np.sort(order[edge[:-1] | edge[1:]])]
        paths.append(" ".join(map("{:.1f} {:.1f}".format, x[kept].tolist(), y[kept].tolist(), strict=True)))
    return paths


@dataclass(frozen=True)
class Line:
    """A line through `x` [n] and `y` [n], or several in the same style if `y` is [lines, n]."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    colour: str = BLUE
    width: float = 1.4
    dashed: bool = False
    opacity: float = 1.0

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.x, self.y

    def svg(self, x: ToPixels, y: ToPixels) -> str:
        x_pixels = x(self.x)
        rows = (_paths(x_pixels, row) for row in np.atleast_2d(y(self.y)))
        return "".join(self._path("".join(f"M{path}h0" for path in row)) for row in rows)

    def legend(self) -> tuple[str, str]:
        return self.label, self._path("M-8 0h16")

    def _path(self, path: str) -> str:
        dashes = f" {DASHES}" if self.dashed else ""
        return _stroke(path, self.colour, self.width, extra=f'stroke-opacity="{self.opacity}"{dashes}')


@dataclass(frozen=True)
class Area:
    """The filled area between `low` and `high` along `x`, each [n]."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    label: str = ""
    colour: str = PALE

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.x, np.append(self.low, self.high)

    def svg(self, x: ToPixels, y: ToPixels) -> str:
        low, high = y(self.low), y(self.high)
        x_pixels = np.where(np.isfinite(low + high), x(self.x), np.nan)
        edges = zip(_paths(x_pixels, low), reversed(_paths(x_pixels[::-1], high[::-1])), strict=True)
        return f'<path d="{"".join(f"M{a} {b}z" for a, b in edges)}" fill="{escape(self.colour)}"/>'

    def legend(self) -> tuple[str, str]:
        return self.label, f'<path d="M-7-4h14v8h-14z" fill="{escape(self.colour)}"/>'


@dataclass(frozen=True)
class Dots:
    """A mark at each of `x` [n] and `y` [n]. Marks that would cover each other are drawn once."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    colour: str = BLUE
    mark: Literal["dot", "cross", "diamond"] = "dot"

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        x, y = np.asarray(self.x), np.asarray(self.y)
        known = np.isfinite(x) & np.isfinite(y)
        return x[known], y[known]

    def svg(self, x: ToPixels, y: ToPixels) -> str:
        points = x(self.x) + 1j * y(self.y)  # as complex numbers, so that `unique` compares both coordinates
        points = points[np.isfinite(points)]
        cell, digits = (3, 0) if len(points) > MANY_DOTS else (1, 1)  # the grid's pixels, and decimals
        points = points[np.unique((points / cell).round(), return_index=True)[1]]
        return self._marks([f"M{p.real:.{digits}f} {p.imag:.{digits}f}" for p in points.tolist()])

    def legend(self) -> tuple[str, str]:
        return self.label if np.size(self.extent()[0]) else "", self._marks(["M0 0"])

    def _marks(self, moves: list[str]) -> str:
        shape, width = MARKS[self.mark]
        size = 0.65 * width if len(moves) > 150 else width
        return _stroke("".join(move + shape for move in moves), self.colour, round(size, 1))


@dataclass(frozen=True)
class Rule:
    """A straight line across the whole chart at `x`, at `y`, or at both."""

    x: float = math.nan
    y: float = math.nan
    label: str = ""
    dashed: bool = True

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.x, self.y

    def svg(self, x: ToPixels, y: ToPixels) -> str:
        lines = (("M{:.1f} 0v9999", x(self.x)), ("M0 {:.1f}h9999", y(self.y)))
        return self._path("".join(line.format(at) for line, at in lines if np.isfinite(at)))

    def legend(self) -> tuple[str, str]:
        return self.label, self._path("M-8 0h16")

    def _path(self, path: str) -> str:
        return _stroke(path, INK, 0.9, extra=DASHES if self.dashed else "")


@dataclass(frozen=True)
class Spans:
    """Horizontal strokes from `low` to `high` at each `y`: bars, intervals, or the parts of a box plot."""

    y: ArrayLike
    low: ArrayLike
    high: ArrayLike
    label: str = ""
    colour: str = BLUE
    width: float = 12

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return np.append(self.low, self.high), self.y

    def svg(self, x: ToPixels, y: ToPixels) -> str:
        rows = np.column_stack(np.broadcast_arrays(x(self.low), y(self.y), x(self.high)))
        path = "".join("M{:.1f} {:.1f}H{:.1f}".format(*row) for row in rows if np.isfinite(row).all())
        return _stroke(path, self.colour, self.width, extra='stroke-linecap="butt"')

    def legend(self) -> tuple[str, str]:
        return self.label, _stroke("M-7 0h14", self.colour, min(self.width, 8), extra='stroke-linecap="butt"')


def _legend(layers: Sequence[Layer], width: int) -> tuple[str, int]:
    """The legend's SVG, in as many rows as it needs, and its height in pixels."""
    parts = []
    x, y = 0.0, 9
    for label, symbol in (layer.legend() for layer in layers):
        if label := _shortened(label, 40):
            if x and x + 20 + CHARACTER_WIDTH * len(label) > width:
                x, y = 0, y + 15
            parts.append(f'<g transform="translate({x + 9:.0f} {y})">{symbol}{_text(13, 4, label)}</g>')
            x += 32 + CHARACTER_WIDTH * len(label)
    return "".join(parts), y + 12


def chart(
    title: str, x: Scale, y: Scale, layers: Sequence[Layer], width: int = 360, height: int = 250
) -> str:
    """Draw the layers as an `<svg>` element, later ones on top. Sizes are pixels; `title` is for screen readers."""
    extents = [layer.extent() for layer in layers]
    x_span, y_span = x.span([e[0] for e in extents]), y.span([e[1] for e in extents])
    legend, top = _legend(layers, width)
    right, bottom = width - 16, height - 38
    y_ticks = y.ticks(y_span, (bottom - top) / 38)
    left = round(max(48, 26 + CHARACTER_WIDTH * max((len(text) for _, text in y_ticks), default=0)))
    x_pixels, y_pixels = x.to_pixels(x_span, left, right), y.to_pixels(y_span, bottom, top)
    grid = ""
    labels = []
    for value, text in x.ticks(x_span, (right - left) / 62):
        at = float(x_pixels(value))
        half = CHARACTER_WIDTH * len(text) / 2
        grid += f"M{at:.1f} {top}V{bottom}"
        labels.append(_text(min(at, width - half), bottom + 15, text, 'text-anchor="middle"'))
    for value, text in y_ticks:
        if not y.names:
            grid += f"M{left} {y_pixels(value):.1f}H{right}"
        labels.append(_text(left - 6, float(y_pixels(value)) + 4, text, 'text-anchor="end"'))
    centred = f'text-anchor="middle" fill="{INK}"'
    labels.append(_text((left + right) / 2, height - 6, _shortened(x.label, (right - left) // 6), centred))
    rotated = f'{centred} transform="rotate(-90)"'
    labels.append(_text(-(top + bottom) / 2, 11, _shortened(y.label, (top + bottom) // 6), rotated))
    box = (left, top, right - left, bottom - top)
    return (
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(title)}" font-size="10.5" '
        f'fill="#4d5966" stroke-linecap="round" stroke-linejoin="round">{_stroke(grid, "#e9edf1", 1)}'
        + '<svg x="{0}" y="{1}" width="{2}" height="{3}" viewBox="{0} {1} {2} {3}">'.format(*box)
        + "".join(layer.svg(x_pixels, y_pixels) for layer in layers)
        + f"</svg>{_stroke(f'M{left} {top}V{bottom}H{right}', GREY, 1)}{legend}{''.join(labels)}</svg>"
    )
