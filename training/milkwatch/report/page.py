"""What a report is made of, and its HTML. The template escapes all text; only a figure's SVG goes in as it is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import jinja2

from milkwatch_edge.formats.plot import Layer, Scale, chart

HALF, WIDE = 370, 760  # a figure's pixels
MOST_ROWS = 200
MOST_LETTERS = 300

Cell = str | int | float | None
Tone = Literal["good", "caution", "poor", "neutral"]


@dataclass(frozen=True)
class Finding:
    """The verdict on one subject, such as a target, in a few words and then in a sentence."""

    subject: str
    tone: Tone
    verdict: str
    detail: str


@dataclass(frozen=True)
class Figure:
    title: str
    svg: str
    wide: bool
    note: str


@dataclass(frozen=True)
class Table:
    """Only the first `MOST_ROWS` rows are shown, and `rest` says where the others are."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    rest: str = ""

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], int | float) for row in self.rows[:MOST_ROWS])


@dataclass(frozen=True)
class Listing:
    title: str
    text: str


Block = Figure | Table | Listing | str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def figure(
    title: str,
    x: Scale,
    y: Scale,
    layers: Sequence[Layer],
    *,
    note: str = "",
    wide: bool = False,
    height: int = 240,
) -> Figure:
    return Figure(title, chart(title, x, y, layers, WIDE if wide else HALF, height), wide, note)


def shown(cell: Cell) -> str:
    """A number to four significant digits, a dash for none, and text of a bounded length."""
    if isinstance(cell, str):
        return cell if len(cell) <= MOST_LETTERS else cell[:MOST_LETTERS] + "…"
    if cell is None or not math.isfinite(cell):
        return "–"
    return f"{cell:,.0f}" if isinstance(cell, int) or 1e3 <= abs(cell) < 1e9 else f"{cell:#.4g}"


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit else name


def amount(value: float, unit: str | None, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):g}\N{NO-BREAK SPACE}{unit or ''}".rstrip()


def page(
    kind: str,
    name: str,
    facts: Mapping[str, str],
    findings: Sequence[Finding],
    sections: Sequence[Section],
    warnings: Sequence[str] = (),
) -> bytes:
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
