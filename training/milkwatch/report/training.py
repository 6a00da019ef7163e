"""The report that `train` writes beside the model."""

from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from milkwatch.calibration.fitting import Calibration
from milkwatch.data.spectra import Spectra
from milkwatch.pipelines.views import Chain, describe
from milkwatch.report import classes, residuals
from milkwatch.report.page import (
    Block,
    Figure,
    Finding,
    Section,
    Table,
    Tone,
    amount,
    figure,
    page,
    with_unit,
)
from milkwatch.report.sections import axis_text, record, simulation_warnings
from milkwatch.report.spectra import broken, raw, readable, sensitivities, spread, stages, usage
from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.plot import GREY, INK, ORANGE, Dots, Line, Scale
from milkwatch_edge.model.card import Card, Errors, Target

TYPICAL = 200  # spectra that stand for the set
STAGE_LINES = 160  # in all the figures of steps together, which bounds the file
BEST_LISTED = 3
LABELS = ("Held out", "Screened")
# The least held-out R² for each verdict: an RPD of 3 and of 2.
GRADES: list[tuple[float, Tone, str]] = [
    (1 - 1 / 3**2, "good", "Fit to measure"),
    (1 - 1 / 2**2, "caution", "Fit for rough screening only"),
    (-np.inf, "poor", "Too weak to rely on"),
]


def training_report(calibration: Calibration, card: Card, spectra: Spectra) -> bytes:
    x = calibration.data.x
    spoilt = np.array([e.row for e in calibration.exclusions if e.target is None], dtype=np.intp)
    sound = np.delete(np.arange(len(x)), spoilt)
    typical, screened = x[spread(sound, TYPICAL)], readable(x, spread(spoilt, TYPICAL))
    with threadpool_limits(1), np.errstate(all="ignore"):
        effects = sensitivities(calibration.outputs, typical)
        outputs = calibration.outputs(np.vstack([typical, screened]))
    findings, sections, mean = [], [], typical.mean(axis=0)
    for j, target in enumerate(card.targets):
        widths = (outputs["high"] - outputs["low"])[: len(typical), j]
        findings.append(_finding(target, float(np.median(widths)) / 2))
        used = usage(card.axis, effects["values"][j], mean, with_unit("Change in prediction", target.unit))
        sections.append(Section(target.name, [*_errors(calibration, target, j, spectra), used]))
    if card.classes and (identification := calibration.identification):
        findings.append(classes.finding(card.classes))
        blocks: list[Block] = [
            classes.confusion(card.classes.labels, card.classes.confusion),
            classes.reliability(card.classes, identification.truth, identification.held_out),
            usage(card.axis, effects["probabilities"].max(axis=0), mean, "Change in probability"),
        ]
        sections.append(Section(card.classes.name, blocks))
    left_out = Dots(outputs["t2"][len(typical) :], outputs["q"][len(typical) :], "Screened", INK, "diamond")
    watched = residuals.monitor(card.limits, calibration.monitor.held_out, [left_out], "Rows are held out.")
    facts = {
        "Data": f"{card.training.rows:,} spectra of {card.training.samples:,} samples",
        "Axis": axis_text(card),
        "Held out": card.training.folds,
    }
    sections = [
        Section("Held-out errors", [_summary(card)] if card.targets else []),
        *sections,
        Section("Outliers", [watched, _screened(card)]),
        Section("Spectra and preprocessing", [*_spectra(calibration, card, x[spread(sound)], screened)]),
        Section("How the search went", [*_search(calibration, card)]),
        record(card),
    ]
    return page(
        "Calibration report", card.name, facts, findings, sections, simulation_warnings(card, spectra)
    )


def _grade(errors: Errors) -> tuple[Tone, str]:
    return next((tone, verdict) for least, tone, verdict in GRADES if errors.r2 >= least)


def _finding(target: Target, half_width: float) -> Finding:
    (tone, verdict), unit, everything = (
        _grade(target.validation),
        target.unit,
        target.validation_with_screened,
    )
    detail = (
        f"From {target.minimum:.4g} to {amount(target.maximum, unit, 4)}, expect 95% of errors within "
        f"±{amount(half_width, unit, 2)}. Held-out RMSE is {amount(target.validation.rmse, unit)}."
    )
    if tone != "poor" and _grade(everything)[0] != tone and everything.r2 < target.validation.r2:
        tone, verdict = "caution", f"{verdict}, if the screened rows are truly wrong"
        detail += f" With those rows it is {amount(everything.rmse, unit)}, so check them."
    elif (screened := everything.rows - target.validation.rows) > everything.rows / 20:
        detail += (
            f" The {screened:,} screened rows widen that interval: correct or blank them, and train again."
        )
    return Finding(target.name, tone, verdict, detail)


def _summary(card: Card) -> Table:
    return Table(
        "",
        ("Target", "Rows", "RMSE", "With screened", "Bias", "Median error", "R²"),
        [
            (
                with_unit(t.name, t.unit),
                e.rows,
                e.rmse,
                t.validation_with_screened.rmse,
                e.bias,
                e.median_absolute,
                e.r2,
            )
            for t, e in ((target, target.validation) for target in card.targets)
        ],
        "Each row was predicted by a whole search that never saw it. Fit to measure means an error under a third "
        "of the references' SD, and rough screening under half. Later drift is not foreseen: validate on new samples.",
    )


def _errors(calibration: Calibration, target: Target, j: int, spectra: Spectra) -> list[Figure]:
    reference, predicted = calibration.data.y[:, j], calibration.held_out[:, j]
    screened = np.isnan(calibration.trusted[:, j])
    return [
        *residuals.agreement(target, reference, predicted, screened, LABELS),
        residuals.over_time(target, spectra, predicted - reference, screened, LABELS),
    ]


def _screened(card: Card) -> Block:
    rows = [(s.row, s.sample, s.target or "all targets", s.reason) for s in card.training.screened]
    if not rows:
        return "No row was screened out of training."
    header = ("Row", "Sample", "For", "Reason")
    return Table("Screened out of training", header, rows, rest="milkwatch inspect lists them all.")


def _spectra(calibration: Calibration, card: Card, x: Floats, screened: Floats) -> Iterator[Block]:
    odd = Line(*broken(calibration.data.axis, screened[:3]), "Screened (up to 3)", ORANGE, 0.8, dashed=True)
    yield raw(card.axis, x, [odd] if len(screened) else [], label=f"{len(x)} spectra", wide=True)
    chains = {
        target.name: max(blend, key=lambda member: member.weight).steps
        for target, blend in zip(card.targets, calibration.blends, strict=True)
    }
    if card.classes and calibration.identification:
        chains[card.classes.name] = calibration.identification.steps
    users: dict[str, tuple[Chain, list[str]]] = {}
    for name, chain in chains.items():
        own = name * any(step.supervised for step in chain)
        users.setdefault(f"{[step.spec() for step in chain]}{own}", (chain, []))[1].append(name)
    window = [calibration.window] * (len(calibration.window.axis_) < x.shape[1])
    count = sum(len(window) + len(chain) for chain, _ in users.values())
    x = x[: max(1, STAGE_LINES // max(1, count))]
    yield "The steps are those of each target's leading pipeline."
    for chain, names in users.values():
        if not chain:
            yield f"{', '.join(names)}: no preprocessing."
        yield from stages(card.axis, x, [*window, *chain], f"{', '.join(names)}: ")


def _search(calibration: Calibration, card: Card) -> Iterator[Block]:
    searches = [
        (target.name, with_unit("RMSE", target.unit), tried)
        for target, tried in zip(card.targets, calibration.tried, strict=False)
    ]
    chosen = [
        (target.name, f"{describe(member.steps)} > {member.regressor}", member.weight)
        for target, blend in zip(card.targets, calibration.blends, strict=True)
        for member in sorted(blend, key=lambda member: -member.weight)
    ]
    if card.classes and calibration.identification:
        searches.append((card.classes.name, "Log loss", calibration.identification.tried))
        chosen.append((card.classes.name, card.classes.method, 1.0))
    yield Table("The pipelines in the model", ("Target", "Pipeline", "Weight"), chosen)
    searches = [search for search in searches if len(search[2]) > 1]
    yield from (_progress(*search) for search in searches)
    best = [
        (name, pipeline, measure, float(score))
        for name, measure, tried in searches
        for pipeline, score in sorted((t for t in tried if np.isfinite(t[1])), key=lambda t: t[1])[
            :BEST_LISTED
        ]
    ]
    if best:
        note = "These scores guided the search, so they are lower than the errors to expect."
        yield Table("The best single pipelines", ("Target", "Pipeline", "Measure", "Score"), best, note)


def _progress(name: str, measure: str, tried: Sequence[tuple[str, float]]) -> Figure:
    order, scores = np.arange(1, len(tried) + 1), np.array([score for _, score in tried])
    return figure(
        f"{name}: {len(tried):,} pipelines",
        Scale("In the order tried", "whole"),
        Scale(f"{measure}, log scale", "log"),
        [
            Dots(order, scores, "Cross-validated", GREY),
            Line(order, np.fmin.accumulate(scores), "Best so far"),
        ],
        height=200,
    )
