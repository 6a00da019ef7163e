"""The parts of a report, and its HTML. The template escapes all text, except for a chart's SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import jinja2

from milkwatch_edge.formats import plot

HALF, WIDE = 370, 760  # a chart's width in pixels
MOST_ROWS = 200
MOST_CHARACTERS = 300

Cell = str | int | float | None
Tone = Literal["good", "caution", "poor", "neutral"]


@dataclass(frozen=True)
class Finding:
    """The conclusion on one subject, such as a target: a few words, and then the detail."""

    subject: str
    tone: Tone
    headline: str
    detail: str


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str
    wide: bool
    note: str


@dataclass(frozen=True)
class Table:
    """A table with a `note` below it. Only the first `MOST_ROWS` rows are shown; `rest` says where the others are."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    rest: str = ""

    def numeric_columns(self) -> set[int]:
        rows = self.rows[:MOST_ROWS]
        return {column for row in rows for column, cell in enumerate(row) if isinstance(cell, int | float)}


@dataclass(frozen=True)
class Listing:
    title: str
    text: str


Block = Chart | Table | Listing | str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def chart(
    title: str,
    layers: Sequence[plot.Layer],
    *,
    x: plot.Scale,
    y: plot.Scale,
    note: str = "",
    wide: bool = False,
    height: int = 240,
) -> Chart:
    """A chart of half the page's width, or all of it if `wide`. `height` is in pixels."""
    svg = plot.chart(title, x, y, layers, width=WIDE if wide else HALF, height=height)
    return Chart(title, svg, wide=wide, note=note)


def shown(cell: Cell) -> str:
    """A number to four significant digits, a dash for none, and text of a bounded length."""
    if isinstance(cell, str):
        return cell if len(cell) <= MOST_CHARACTERS else cell[:MOST_CHARACTERS] + "…"
    if cell is None or not math.isfinite(cell):
        return "–"
    return f"{cell:,.0f}" if isinstance(cell, int) or 1e3 <= abs(cell) < 1e9 else f"{cell:#.4g}"


def page(
    kind: str,
    name: str,
    *,
    facts: Mapping[str, str],
    findings: Sequence[Finding],
    sections: Sequence[Section],
    warnings: Sequence[str] = (),
) -> bytes:
    """A whole report as HTML. `kind` is its title, such as "Validation report". Empty sections are left out."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("milkwatch.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["shown"] = shown
    html = templates.get_template("report.html").render(
        kind=kind,
        name=name,
        facts=facts,
        findings=findings,
        sections=[section for section in sections if section.blocks],
        warnings=warnings,
        most_rows=MOST_ROWS,
    )
    return html.encode(errors="replace")  # a file's name may not be valid Unicode
