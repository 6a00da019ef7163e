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

# These differ in lightness too, so they stay apart in grey.
INK, BLUE, ORANGE, GREY, PALE = "#1c2530", "#24598f", "#d4700f", "#9aa5b1", "#dfe6ee"
LETTER = 6.2  # the usual width of a character, in pixels
CROWD = 2000
TIME_STEPS = (
    1,
    5,
    15,
    60,
    300,
    900,
    1800,
    3600,
    3 * 3600,
    6 * 3600,
    12 * 3600,
    DAY,
    2 * DAY,
    4 * DAY,
    7 * DAY,
)
MARKS = {"dot": ("h0", 4.5), "cross": ("m-3-3l6 6m0-6l-6 6", 1.5), "diamond": ("m0-4l4 4-4 4-4-4z", 1.3)}

Place = Callable[[ArrayLike], Floats]  # from data to pixels


class Layer(Protocol):
    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        """The x and the y values that must be in view."""

    def drawn(self, x: Place, y: Place) -> str: ...

    def key(self) -> tuple[str, str]:
        """The legend's text, if any, and its symbol about the origin."""


@dataclass(frozen=True)
class Scale:
    """`time` is in epoch seconds and shown in UTC. `names` label 0, 1, 2... The view takes in `include`."""

    label: str = ""
    kind: Literal["linear", "whole", "log", "time"] = "linear"
    reverse: bool = False
    include: tuple[float, ...] = ()
    names: Sequence[str] = ()
    margin: float = 0.04

    def warped(self, values: ArrayLike) -> Floats:
        plain = np.asarray(values, dtype=np.float64)
        plain = np.where(np.abs(plain) < 1e100, plain, np.nan)
        return np.log10(np.where(plain > 1e-100, plain, np.nan)) if self.kind == "log" else plain

    def span(self, extents: Sequence[ArrayLike]) -> tuple[float, float]:
        if self.names:
            return -0.5, len(self.names) - 0.5
        seen = np.concatenate([self.warped(values).ravel() for values in (self.include, *extents)])
        low, high = (np.nanmin(seen), np.nanmax(seen)) if np.isfinite(seen).any() else (0.0, 1.0)
        if high - low > 1e-12 * abs(high) + (1e-12 if self.kind == "log" else 1e-100):
            room = self.margin * (high - low)
        else:  # the room grows with the value, or rounding would swallow it
            room = max(abs(high) / 1e9, 60) if self.kind == "time" else max(abs(high) / 10, 1e-3)
        return float(low - room), float(high + room)

    def place(self, span: tuple[float, float], start: float, end: float) -> Place:
        start, end = (end, start) if self.reverse else (start, end)
        return lambda values: start + (self.warped(values) - span[0]) / (span[1] - span[0]) * (end - start)

    def ticks(self, span: tuple[float, float], count: float) -> list[tuple[float, str]]:
        """About `count` round values, each with its text, and more where that would give fewer than three."""
        if self.names:
            return [(at, _cut(name, 30)) for at, name in enumerate(self.names)]
        ticks = self._ticks(span, count)
        return ticks if len(ticks) >= 3 - (self.kind == "time") else self._ticks(span, 1.7 * count)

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
            values = _multiples(span, _round_step(max(least, self.kind == "whole")))
        return [(value, f"{value:.9g}") for value in values]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * m for m in (1, 2, 5, 10) if power * m >= least * 0.8)


def _multiples(span: tuple[float, float], step: float) -> list[float]:
    return [k * step for k in range(math.ceil(span[0] / step), math.floor(span[1] / step) + 1)]


def _cut(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _stroke(path: str, ink: str, width: float, attributes: str = "") -> str:
    return f'<path d="{path}" fill="none" stroke="{escape(ink)}" stroke-width="{width}" {attributes}/>'


def _paths(x: Floats, y: Floats) -> list[str]:
    """The points of each unbroken stretch. Of those in one column of pixels, the highest and lowest are enough."""
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    paths = []
    for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if known.size else ():
        column = np.append(0, np.cumsum(np.diff(x[run].round()) != 0))
        order = np.lexsort((y[run], column))
        edge = np.diff(column, prepend=-1, append=-1) != 0
        kept = run[np.sort(order[edge[:-1] | edge[1:]])]
        paths.append(" ".join(map("{:.1f} {:.1f}".format, x[kept].tolist(), y[kept].tolist(), strict=True)))
    return paths


@dataclass(frozen=True)
class Line:
    """`y` is [n], or [lines, n] for several alike."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    ink: str = BLUE
    width: float = 1.4
    dashed: bool = False
    opacity: float = 1.0

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.x, self.y

    def drawn(self, x: Place, y: Place) -> str:
        across = x(self.x)
        rows = (_paths(across, row) for row in np.atleast_2d(y(self.y)))
        return "".join(self._along("".join(f"M{path}h0" for path in row)) for row in rows)

    def key(self) -> tuple[str, str]:
        return self.label, self._along("M-8 0h16")

    def _along(self, path: str) -> str:
        dashes = ' stroke-dasharray="5 4"' * self.dashed
        return _stroke(path, self.ink, self.width, f'stroke-opacity="{self.opacity}"{dashes}')


@dataclass(frozen=True)
class Area:
    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    label: str = ""
    ink: str = PALE

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.x, np.append(self.low, self.high)

    def drawn(self, x: Place, y: Place) -> str:
        low, high = y(self.low), y(self.high)
        across = np.where(np.isfinite(low + high), x(self.x), np.nan)
        edges = zip(_paths(across, low), reversed(_paths(across[::-1], high[::-1])), strict=True)
        return f'<path d="{"".join(f"M{a} {b}z" for a, b in edges)}" fill="{escape(self.ink)}"/>'

    def key(self) -> tuple[str, str]:
        return self.label, f'<path d="M-7-4h14v8h-14z" fill="{escape(self.ink)}"/>'


@dataclass(frozen=True)
class Dots:
    x: ArrayLike
    y: ArrayLike
    label: str = ""
    ink: str = BLUE
    mark: Literal["dot", "cross", "diamond"] = "dot"

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        x, y = np.asarray(self.x), np.asarray(self.y)
        known = np.isfinite(x) & np.isfinite(y)
        return x[known], y[known]

    def drawn(self, x: Place, y: Place) -> str:
        points = x(self.x) + 1j * y(self.y)
        points = points[np.isfinite(points)]
        cell, digits = (3, 0) if len(points) > CROWD else (1, 1)  # one mark stands for all in its cell
        points = points[np.unique((points / cell).round(), return_index=True)[1]]
        return self._at([f"M{p.real:.{digits}f} {p.imag:.{digits}f}" for p in points.tolist()])

    def key(self) -> tuple[str, str]:
        return self.label if np.size(self.extent()[0]) else "", self._at(["M0 0"])

    def _at(self, moves: list[str]) -> str:
        shape, width = MARKS[self.mark]
        size = 0.65 * width if len(moves) > 150 else width
        return _stroke("".join(move + shape for move in moves), self.ink, round(size, 1))


@dataclass(frozen=True)
class Rule:
    """A line right across the chart, at `x` or at `y`."""

    x: float = math.nan
    y: float = math.nan
    label: str = ""
    dashed: bool = True

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return self.x, self.y

    def drawn(self, x: Place, y: Place) -> str:
        ways = (("M{:.1f} 0v9999", x(self.x)), ("M0 {:.1f}h9999", y(self.y)))
        return self._along("".join(way.format(at) for way, at in ways if np.isfinite(at)))

    def key(self) -> tuple[str, str]:
        return self.label, self._along("M-8 0h16")

    def _along(self, path: str) -> str:
        return _stroke(path, INK, 0.9, 'stroke-dasharray="5 4"' * self.dashed)


@dataclass(frozen=True)
class Spans:
    """Level strokes from `low` to `high` at each `y`: bars, intervals, or the parts of a box plot."""

    y: ArrayLike
    low: ArrayLike
    high: ArrayLike
    label: str = ""
    ink: str = BLUE
    width: float = 12

    def extent(self) -> tuple[ArrayLike, ArrayLike]:
        return np.append(self.low, self.high), self.y

    def drawn(self, x: Place, y: Place) -> str:
        rows = np.column_stack(np.broadcast_arrays(x(self.low), y(self.y), x(self.high)))
        path = "".join("M{:.1f} {:.1f}H{:.1f}".format(*row) for row in rows if np.isfinite(row).all())
        return _stroke(path, self.ink, self.width, 'stroke-linecap="butt"')

    def key(self) -> tuple[str, str]:
        return self.label, _stroke("M-7 0h14", self.ink, min(self.width, 8), 'stroke-linecap="butt"')


def _legend(layers: Sequence[Layer], width: int) -> tuple[str, int]:
    """The keys in as many rows as they need, and their height."""
    parts, x, y = [], 0.0, 9
    for label, symbol in (layer.key() for layer in layers):
        if label := _cut(label, 40):
            if x and x + 20 + LETTER * len(label) > width:
                x, y = 0, y + 15
            parts.append(f'<g transform="translate({x + 9:.0f} {y})">{symbol}{_text(13, 4, label)}</g>')
            x += 32 + LETTER * len(label)
    return "".join(parts), y + 12


def chart(
    title: str, x: Scale, y: Scale, layers: Sequence[Layer], width: int = 360, height: int = 250
) -> str:
    """An `<svg>` element, with later layers on top. `title` is for screen readers."""
    extents = [layer.extent() for layer in layers]
    x_span, y_span = x.span([e[0] for e in extents]), y.span([e[1] for e in extents])
    (legend, top), right, bottom = _legend(layers, width), width - 16, height - 38
    y_ticks = y.ticks(y_span, (bottom - top) / 38)
    left = round(max(48, 26 + LETTER * max((len(text) for _, text in y_ticks), default=0)))
    across, up = x.place(x_span, left, right), y.place(y_span, bottom, top)
    grid, labels = "", []
    for value, text in x.ticks(x_span, (right - left) / 62):
        at, half = float(across(value)), LETTER * len(text) / 2
        grid += f"M{at:.1f} {top}V{bottom}"
        labels.append(_text(min(at, width - half), bottom + 15, text, 'text-anchor="middle"'))
    for value, text in y_ticks:
        grid += "" if y.names else f"M{left} {up(value):.1f}H{right}"
        labels.append(_text(left - 6, float(up(value)) + 4, text, 'text-anchor="end"'))
    named = f'text-anchor="middle" fill="{INK}"'
    labels.append(_text((left + right) / 2, height - 6, _cut(x.label, (right - left) // 6), named))
    turned = f'{named} transform="rotate(-90)"'
    labels.append(_text(-(top + bottom) / 2, 11, _cut(y.label, (top + bottom) // 6), turned))
    box = (left, top, right - left, bottom - top)
    return (
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(title)}" font-size="10.5" '
        f'fill="#4d5966" stroke-linecap="round" stroke-linejoin="round">{_stroke(grid, "#e9edf1", 1)}'
        + '<svg x="{0}" y="{1}" width="{2}" height="{3}" viewBox="{0} {1} {2} {3}">'.format(*box)
        + "".join(layer.drawn(across, up) for layer in layers)
        + f"</svg>{_stroke(f'M{left} {top}V{bottom}H{right}', GREY, 1)}{legend}{''.join(labels)}</svg>"
    )
