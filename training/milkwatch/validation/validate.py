"""From a table and the model's verdicts on it to everything that `validate` reports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from milkwatch import columns
from milkwatch.data.dataset import codes
from milkwatch.data.fingerprints import fingerprints
from milkwatch.data.spectra import Spectra
from milkwatch.validation import findings
from milkwatch.validation.figures import Readings, chart, checks, class_result, figures, means
from milkwatch.validation.profile import Design, profile
from milkwatch.validation.results import Acceptance, Criteria, Figures, Points, TargetResult, Verification
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.axis import alignment
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Card, Target
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import LARGEST, Verdict

FEWEST_FOR_A_LIMIT = 20  # samples; their RMSEP is still uncertain by about a sixth
MOST_BAD = 0.05  # the share of readings


@dataclass(frozen=True, eq=False)
class _Rows:
    """What is known of each row of the table, whatever the target. `seen` marks whole samples.

    `unread` marks rows that could not be read at all, so that any reference on them is lost too.
    """

    names: list[str]
    samples: Indices
    times: Floats | None
    good: Mask
    seen: Mask
    unread: Mask


def design_of(spectra: Spectra, level: str, series: str, criteria: Criteria) -> Design:
    """A study from the columns of these names. `5` and `5.0` are one level, and so are `Low` and `low`."""
    levels, runs = (_labels(columns.text(spectra, name)) for name in (level, series))
    if not any(levels):
        raise InputError(
            f"{spectra.places[0]}, column {level!r}: it is blank throughout; name each row's level"
        )
    for place, name, run in zip(spectra.places, levels, runs, strict=True):
        if name and not run:
            raise InputError(f"{place}, column {series!r}: it is blank; give every row with a level a series")
    return Design(levels, codes(runs), criteria)


def verify(
    model: Model,
    spectra: Spectra,
    verdicts: Sequence[Verdict],
    limits: Mapping[str, float] | None = None,
    design: Design | None = None,
) -> Verification:
    """`limits` gives the largest acceptable RMSEP, by the card's name for a target."""
    card, limits = model.card, limits or {}
    names, trained = columns.samples(spectra), _in_training(model, spectra)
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

    targets, skipped, classes = [], {}, None
    for target in card.targets:
        reference = _reference(spectra, target.name, samples)
        if len(readings := _readings(target.name, reference, samples, verdicts)):
            measured, limit = ~np.isnan(reference), limits.get(target.name)
            targets.append(
                _result(card, target, readings, rows, measured=measured, limit=limit, design=design)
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
    return Verification(
        model=model.id,
        readings=len(spectra),
        samples=len(first),
        good=counts["good"],
        uncertain=counts["uncertain"],
        bad=counts["bad"],
        flagged=float(np.mean(~good)),
        reasons=dict(Counter(reason for verdict in verdicts for reason in verdict.reasons).most_common()),
        in_training=int(trained.sum()),
        notes=(
            *_cautions(card, trained, counts["bad"], spectra.simulated),
            *(f"Skipped {name}: {why}." for name, why in skipped.items()),
        ),
        targets=tuple(targets),
        classes=classes,
    )


def _labels(cells: Sequence[str]) -> list[str]:
    """Each cell as its label was first spelt."""
    spellings: dict[str | float, str] = {}
    return [
        spellings.setdefault(columns.key(cell) if np.isnan(n := columns.number(cell)) else n, cell.strip())
        for cell in cells
    ]


def _in_training(model: Model, spectra: Spectra) -> Mask:
    """Whatever the order of the channels, and whatever other channels the table has."""
    known, picked = set(model.card.training.fingerprints.split()), alignment(spectra.axis, model.axis).columns
    return np.array([mark in known for mark in fingerprints(spectra.values.take(picked[:, 0], axis=1))])


def _reference(spectra: Spectra, name: str, samples: Indices) -> Floats:
    """A lab result written on one replicate alone holds for the others."""
    if not columns.has(spectra, name):
        return np.full(len(spectra), np.nan)
    values = columns.numbers(spectra, name)
    if (huge := np.abs(values) >= LARGEST).any():
        raise InputError(
            f"{spectra.places[int(huge.argmax())]}, column {name!r}: {values[huge][0]:g} is too large to be a "
            "reference; leave the cell empty if it was not measured"
        )
    known, of_sample = ~np.isnan(values), np.full(len(values), np.nan)
    if known.any():
        of_sample[np.unique(samples[known])] = means(values[known], samples[known])
    return np.where(known, values, of_sample[samples])


def _readings(name: str, reference: Floats, samples: Indices, verdicts: Sequence[Verdict]) -> Readings:
    rows = np.flatnonzero(~np.isnan(reference) & [name in verdict.values for verdict in verdicts])
    numbers = [(verdicts[row].values[name], *verdicts[row].intervals[name]) for row in rows.tolist()]
    predicted, low, high = np.reshape(numbers, (-1, 3)).T
    return Readings(
        rows, samples[rows], predicted, reference[rows], (low <= reference[rows]) & (reference[rows] <= high)
    )


def _result(
    card: Card,
    target: Target,
    readings: Readings,
    rows: _Rows,
    *,
    measured: Mask,
    limit: float | None,
    design: Design | None,
) -> TargetResult:
    """`measured` marks the table's rows that have a reference."""
    secv, freedom = target.validation.rmse, max(1, min(target.validation.rows, card.training.samples) - 1)
    overall, points = figures(readings), _points(readings, rows)
    good, unseen = (
        figures(part) if len(part) else None for part in map(readings.among, (rows.good, ~rows.seen))
    )
    tests = checks(points.predicted, points.reference, secv, freedom)
    unusable = _too_many_bad(readings, (measured | rows.unread) & ~rows.seen)
    acceptance = None if limit is None else _acceptance(limit, unseen, unusable)
    control = None if rows.times is None else chart(readings, rows.names, rows.times, secv)
    accuracy = profile(target.name, readings, measured, design) if design else None
    verdict, passed = findings.verdict(
        overall, unseen, tests, acceptance=acceptance, chart=control, profile=accuracy, unusable=unusable
    )
    return TargetResult(
        name=target.name,
        unit=target.unit,
        verdict=verdict,
        passed=passed,
        held_out_rmse=secv,
        figures=overall,
        good=good,
        unseen=unseen,
        tests=tests,
        acceptance=acceptance,
        points=points,
        chart=control,
        profile=accuracy,
    )


def _too_many_bad(readings: Readings, expected: Mask) -> str | None:
    """The fault in words, if too many of the rows that should have given a reading did not."""
    total = int(expected.sum())
    bad = total - len(readings.among(expected))
    if bad <= MOST_BAD * total:
        return None
    return f"{bad} of the {total} readings of new samples are bad, and at most {MOST_BAD:.0%} may be"


def _acceptance(limit: float, unseen: Figures | None, unusable: str | None) -> Acceptance:
    if unusable:
        return Acceptance(limit, rmsep=None, met=False, reason=unusable)
    if unseen is None or unseen.samples < FEWEST_FOR_A_LIMIT:
        count = unseen.samples if unseen else 0
        reason = f"it takes {FEWEST_FOR_A_LIMIT} samples that were not in training, and there are {count}"
        return Acceptance(limit, rmsep=None, met=False, reason=reason)
    return Acceptance(limit, unseen.single_rmsep, met=unseen.single_rmsep <= limit)


def _points(readings: Readings, rows: _Rows) -> Points:
    groups, firsts, times = readings.samples, np.unique(readings.samples), None
    if rows.times is not None:
        times = np.full(len(firsts), np.nan)
        np.fmin.at(times, codes(groups), rows.times[readings.rows])
    return Points(
        samples=tuple(rows.names[row] for row in firsts),
        predicted=means(readings.predicted, groups),
        reference=means(readings.reference, groups),
        times=times,
        good=means(rows.good[readings.rows], groups) == 1,
        in_training=rows.seen[firsts],
    )


def _why_skipped(spectra: Spectra, name: str) -> str:
    if not columns.has(spectra, name):
        return "the table has no such column"
    if not any(cell.strip() for cell in columns.text(spectra, name)):
        return "its column is empty"
    return "every spectrum with a reference is bad (`milkwatch predict` says why)"


def _cautions(card: Card, trained: Mask, bad: int, simulated: bool) -> list[str]:
    cautions = {
        f"{trained.sum()} of these {len(trained)} spectra were in the training data; "
        "validate on samples that the model has not seen.": trained.any(),
        "This model does not record its training spectra, so overlap was not checked.": (
            not card.training.fingerprints
        ),
        f"The figures leave out {bad} bad reading{'s' * (bad > 1)}, with no values.": bad,
        "The model was trained on simulated data.": card.training.simulated,
        "These spectra are simulated.": simulated,
    }
    return [caution for caution, applies in cautions.items() if applies]
