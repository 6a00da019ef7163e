"""Validate a model: compare its verdicts on a table with the table's reference values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from milkwatch import columns
from milkwatch.data.dataset import codes
from milkwatch.data.spectra import Spectra, fingerprints
from milkwatch.validation.figures import (
    Readings,
    class_result,
    control_chart,
    figures_of_merit,
    means,
    significance_tests,
)
from milkwatch.validation.findings import check_limit, findings, too_many_bad
from milkwatch.validation.profile import Design, accuracy_profile
from milkwatch.validation.results import Criteria, Points, TargetResult, Validation
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.axis import alignment
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Card, Target
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import LARGEST, Verdict


@dataclass(frozen=True, eq=False)
class _Rows:
    """What is known of each row of the table, for every target. Each field is [rows].

    `seen` marks every row of a sample that was in training. `unread` marks the rows that could not be read.
    """

    names: list[str]
    samples: Indices
    times: Floats | None
    good: Mask
    seen: Mask
    unread: Mask


def design_of(spectra: Spectra, level: str, series: str, criteria: Criteria) -> Design:
    """Read a study's design from two columns. `5` and `5.0` are one level, and so are `Low` and `low`."""
    levels, runs = (_labels(columns.text(spectra, name)) for name in (level, series))
    if not any(levels):
        raise InputError(
            f"{spectra.places[0]}, column {level!r}: it is blank throughout; name each row's level"
        )
    for place, name, run in zip(spectra.places, levels, runs, strict=True):
        if name and not run:
            raise InputError(f"{place}, column {series!r}: it is blank; give every row with a level a series")
    return Design(levels, codes(runs), criteria)


def validate(
    model: Model,
    spectra: Spectra,
    verdicts: Sequence[Verdict],
    limits: Mapping[str, float] | None = None,
    design: Design | None = None,
) -> Validation:
    """Validate each target that the table has. `limits` holds the largest acceptable RMSEP, by target."""
    card = model.card
    limits = limits or {}
    names = columns.samples(spectra)
    trained = _in_training(model, spectra)
    _, first, inverse = np.unique(names, return_index=True, return_inverse=True)
    samples = first[inverse]  # numbered by first row, to keep the table's order
    good = np.array([verdict.quality == "good" for verdict in verdicts])
    rows = _Rows(
        names=names,
        samples=samples,
        times=columns.times(spectra),
        good=good,
        seen=np.isin(samples, samples[trained]),
        unread=np.array([place in spectra.unread for place in spectra.places]),
    )

    targets = []
    skipped = {}
    classes = None
    for target in card.targets:
        reference = _reference(spectra, target.name, samples)
        if len(readings := _readings(target.name, reference, samples, verdicts)):
            limit = limits.get(target.name)
            targets.append(
                _result(card, target, readings, rows, reference=reference, limit=limit, design=design)
            )
        else:
            skipped[target.name] = _why_skipped(spectra, target.name)
    if card.classes:
        if columns.has(spectra, name := card.classes.name):
            classes = class_result(card.classes, columns.text(spectra, name), samples, verdicts)
        if not classes:
            skipped[name] = _why_skipped(spectra, name)
    if unchecked := [name for name in skipped if name in limits or not (targets or classes)]:
        causes = "; ".join(f"{name}: {skipped[name]}" for name in unchecked)
        raise InputError(
            f"{columns.source(spectra)}: nothing to validate for {causes}. "
            "Give reference values under that name"
        )

    counts = Counter(verdict.quality for verdict in verdicts)
    notes = [*_notes(card, spectra, trained, counts["bad"])]
    notes += [f"Skipped {name}: {why}." for name, why in skipped.items()]
    return Validation(
        model=model.id,
        readings=len(spectra),
        samples=len(first),
        good=counts["good"],
        uncertain=counts["uncertain"],
        bad=counts["bad"],
        flagged=float(np.mean(~good)),
        reasons=dict(Counter(reason for verdict in verdicts for reason in verdict.reasons).most_common()),
        in_training=int(trained.sum()),
        notes=tuple(notes),
        targets=tuple(targets),
        classes=classes,
    )


def _labels(cells: Sequence[str]) -> list[str]:
    """The cells, with each label spelt as it was the first time."""
    spellings: dict[str | float, str] = {}
    return [
        spellings.setdefault(columns.key(cell) if np.isnan(n := columns.number(cell)) else n, cell.strip())
        for cell in cells
    ]


def _in_training(model: Model, spectra: Spectra) -> Mask:
    """Which rows were in the training data. The order of the channels, and extra channels, do not matter."""
    known = set(model.card.training.fingerprints.split())
    channels = alignment(spectra.axis, model.axis).columns[:, 0]
    return np.array([found in known for found in fingerprints(spectra.values.take(channels, axis=1))])


def _reference(spectra: Spectra, name: str, samples: Indices) -> Floats:
    """Each row's reference value, or NaN. A value written on only one replicate applies to the others."""
    if not columns.has(spectra, name):
        return np.full(len(spectra), np.nan)
    values = columns.numbers(spectra, name)
    if (huge := np.abs(values) >= LARGEST).any():
        raise InputError(
            f"{spectra.places[int(huge.argmax())]}, column {name!r}: {values[huge][0]:g} is too large to be a "
            "reference; leave the cell empty if it was not measured"
        )
    known = ~np.isnan(values)
    of_sample = np.full(len(values), np.nan)
    if known.any():
        of_sample[np.unique(samples[known])] = means(values[known], samples[known])
    return np.where(known, values, of_sample[samples])


def _readings(name: str, reference: Floats, samples: Indices, verdicts: Sequence[Verdict]) -> Readings:
    rows = np.flatnonzero(~np.isnan(reference) & [name in verdict.values for verdict in verdicts])
    numbers = [(verdicts[row].values[name], *verdicts[row].intervals[name]) for row in rows.tolist()]
    predicted, low, high = np.reshape(numbers, (-1, 3)).T
    covered = (low <= reference[rows]) & (reference[rows] <= high)
    return Readings(rows, samples[rows], predicted=predicted, reference=reference[rows], covered=covered)


def _result(
    card: Card,
    target: Target,
    readings: Readings,
    rows: _Rows,
    *,
    reference: Floats,
    limit: float | None,
    design: Design | None,
) -> TargetResult:
    measured = ~np.isnan(reference)
    secv = target.validation.rmse
    freedom = max(1, min(target.validation.rows, card.training.samples) - 1)
    points = Points(
        predicted=means(readings.predicted, readings.samples),
        reference=means(readings.reference, readings.samples),
        good=means(rows.good[readings.rows], readings.samples) == 1,
        in_training=rows.seen[np.unique(readings.samples)],
    )
    figures = figures_of_merit(readings)
    subsets = readings.among(rows.good), readings.among(~rows.seen)
    good, unseen = (figures_of_merit(subset) if len(subset) else None for subset in subsets)
    tests = significance_tests(points.predicted, points.reference, secv=secv, freedom=freedom)
    # An unreadable row may have had a reference, so it counts as bad.
    unusable = too_many_bad(readings, (measured | rows.unread) & ~rows.seen)
    acceptance = None if limit is None else check_limit(limit, unseen, unusable)
    chart = None if rows.times is None else control_chart(readings, rows.names, rows.times, sep=secv)
    profile = accuracy_profile(target.name, readings, measured, design) if design else None
    verdict, passed = findings(
        figures, unseen, tests, acceptance=acceptance, chart=chart, profile=profile, unusable=unusable
    )
    return TargetResult(
        name=target.name,
        unit=target.unit,
        verdict=verdict,
        passed=passed,
        held_out_rmse=secv,
        figures=figures,
        good=good,
        unseen=unseen,
        tests=tests,
        acceptance=acceptance,
        points=points,
        chart=chart,
        profile=profile,
    )


def _why_skipped(spectra: Spectra, name: str) -> str:
    if not columns.has(spectra, name):
        return "the table has no such column"
    if not any(cell.strip() for cell in columns.text(spectra, name)):
        return "its column is empty"
    return "every spectrum with a reference is bad (`milkwatch predict` says why)"


def _notes(card: Card, spectra: Spectra, trained: Mask, bad: int) -> Iterator[str]:
    if trained.any():
        yield (
            f"{trained.sum()} of these {len(trained)} spectra were in the training data; "
            "validate on samples that the model has not seen."
        )
    if not card.training.fingerprints:
        yield "This model does not record its training spectra, so overlap was not checked."
    if bad:
        yield f"The figures leave out {bad} bad {'reading' if bad == 1 else 'readings'}, with no values."
    if card.training.simulated:
        yield "The model was trained on simulated data."
    if spectra.simulated:
        yield "These spectra are simulated."
