"""A method validation's part of a report: the accuracy profile and its figures."""

import math
from collections.abc import Iterator

import numpy as np

from milkwatch.report.page import Block, Cell, Figure, Table, figure, with_unit
from milkwatch.report.residuals import marked
from milkwatch.validation.results import Profile
from milkwatch_edge.formats.plot import Area, Line, Rule, Scale, Spans


def profile_blocks(profile: Profile, unit: str | None) -> Iterator[Block]:
    if profile.levels:
        yield _figure(profile, unit)
        yield _levels(profile, unit)
    rows: list[tuple[str, Cell]] = [
        (with_unit("Limit of detection", unit), profile.lod),
        (with_unit("Limit of quantitation", unit), profile.loq),
        ("Blanks", profile.blanks),
        (with_unit("Range within tolerance: from", unit), profile.lloq),
        (with_unit("Range within tolerance: to", unit), profile.uloq),
    ]
    if line := profile.linearity:
        rows += [
            ("Linearity: slope", line.slope),
            ("Linearity: intercept", line.intercept),
            ("Linearity: R²", line.r2),
        ]
    yield Table("Limits and linearity", ("Figure", "Value"), rows)


def _figure(profile: Profile, unit: str | None) -> Figure:
    levels, criteria = profile.levels, profile.criteria
    x, bias, low, high = np.array(
        [(v.reference, v.bias_percent, v.low_percent, v.high_percent) for v in levels]
    ).T
    refused = np.array([not level.accepted for level in levels])
    tolerance = criteria.tolerance_percent
    quantified = (
        []
        if profile.lloq is None
        else [
            Spans([-1.15 * tolerance], profile.lloq, profile.uloq or math.nan, "Quantifiable", "#4d5966", 4)
        ]
    )
    return figure(
        "Accuracy profile",
        Scale(with_unit("Reference", unit)),
        Scale("Relative error (%)"),
        [
            Area(x, low, high, "Tolerance interval"),
            Line(x, [low, high], width=0.8),
            Rule(y=tolerance, label=f"±{tolerance:g}%"),
            Rule(y=-tolerance),
            Rule(y=0, dashed=False),
            *quantified,
            *marked(x, bias, refused, ("Bias, accepted", "Bias, not accepted")),
        ],
        note=f"A level is accepted if, with {criteria.confidence:.0%} confidence, {criteria.content:.1%} of "
        f"results lie within {tolerance:g}% of the reference.",
        wide=True,
        height=270,
    )


def _levels(profile: Profile, unit: str | None) -> Table:
    header = (
        "Level",
        with_unit("Reference", unit),
        "Series",
        "Readings",
        "Recovery (%)",
        "Repeatability (%)",
        "Intermediate precision (%)",
        "Tolerance interval (%)",
        "Accepted",
    )
    rows = [
        (
            level.name,
            level.reference,
            level.series,
            level.readings,
            level.recovery_percent,
            level.repeatability_percent,
            level.intermediate_precision_percent,
            f"{level.low_percent:+.1f} to {level.high_percent:+.1f}",
            "yes" if level.accepted else "no",
        )
        for level in profile.levels
    ]
    return Table("Levels", header, rows)
