"""The report that `train` writes beside the model."""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from milkwatch.calibration.fitting import Calibration
from milkwatch.data.spectra import Spectra
from milkwatch.pipelines.views import describe
from milkwatch.report import classes, residuals
from milkwatch.report.disturbances import disturbance_tables
from milkwatch.report.page import Block, Chart, Finding, Section, Table, Tone, chart, page
from milkwatch.report.sections import axis_text, record_section, simulation_warnings
from milkwatch.report.spectra import (
    evenly_spaced,
    raw_chart,
    readable,
    sensitivities,
    sensitivity_chart,
    step_charts,
)
from milkwatch.report.wording import NONE_SCREENED, SCREENED_HEADER, amount, screened_rows, with_unit
from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.plot import GREY, INK, Dots, Line, Scale
from milkwatch_edge.model.card import Card, Errors, Target

TYPICAL = 200  # this many spectra represent the training set
MOST_STEP_LINES = 160  # in all the charts of steps together, to keep the file small
BEST_LISTED = 3
LABELS = ("Held out", "Screened")
# The least held-out R² for each headline: an RPD of 3 and of 2.
GRADES: list[tuple[float, Tone, str]] = [
    (1 - 1 / 3**2, "good", "Fit to measure"),
    (1 - 1 / 2**2, "caution", "Fit for rough screening only"),
    (-np.inf, "poor", "Too weak to rely on"),
]


def training_report(calibration: Calibration, card: Card, spectra: Spectra) -> bytes:
    """The report as HTML. `spectra` are those that the model was trained on."""
    x = calibration.data.x
    left_out = np.array([e.row for e in calibration.exclusions if e.target is None], dtype=np.intp)
    kept = np.delete(np.arange(len(x)), left_out)
    typical = x[evenly_spaced(kept, TYPICAL)]
    screened = readable(x, evenly_spaced(left_out, TYPICAL))
    with threadpool_limits(1), np.errstate(all="ignore"):
        effects = sensitivities(calibration.outputs, typical)
        outputs = calibration.outputs(np.vstack([typical, screened]))
        disturbances = list(disturbance_tables(calibration, card, typical))
    mean = typical.mean(axis=0)
    findings = []
    sections = [Section("Held-out errors", [_error_table(card)])] if card.targets else []
    for j, target in enumerate(card.targets):
        widths = (outputs["high"] - outputs["low"])[: len(typical), j]
        findings.append(_finding(target, float(np.median(widths)) / 2))
        label = with_unit("Change in prediction", target.unit)
        used = sensitivity_chart(card.axis, effects["values"][j], mean, label=label)
        sections.append(Section(target.name, [*_error_charts(calibration, target, j, spectra), used]))
    if card.classes and (identification := calibration.identification):
        findings.append(classes.finding(card.classes))
        largest = effects["probabilities"].max(axis=0)
        blocks: list[Block] = [
            classes.confusion_table(card.classes.labels, card.classes.confusion),
            classes.reliability_chart(card.classes, identification.truth, identification.held_out),
            sensitivity_chart(card.axis, largest, mean, label="Change in probability"),
        ]
        sections.append(Section(card.classes.name, blocks))
    t2, q = outputs["t2"][len(typical) :], outputs["q"][len(typical) :]
    dots = Dots(t2, q, "Screened", colour=INK, mark="diamond")
    monitor = residuals.monitor_chart(
        card.limits, calibration.monitor.held_out, [dots], note="Rows are held out."
    )
    sections += [
        Section("Outliers", [monitor, _screened(card)]),
        Section("Disturbances", disturbances),
        Section(
            "Spectra and preprocessing", [*_spectra(calibration, card, x[evenly_spaced(kept)], screened)]
        ),
        Section("How the search went", [*_search(calibration, card)]),
        record_section(card, hashes={}),
    ]
    facts = {
        "Data": f"{card.training.rows:,} spectra of {card.training.samples:,} samples",
        "Axis": axis_text(card),
        "Held out": card.training.folds,
    }
    warnings = simulation_warnings(card, spectra)
    return page(
        "Calibration report", card.name, facts=facts, findings=findings, sections=sections, warnings=warnings
    )


def _grade(errors: Errors) -> tuple[Tone, str]:
    return next((tone, headline) for least, tone, headline in GRADES if errors.r2 >= least)


def _finding(target: Target, half_width: float) -> Finding:
    tone, headline = _grade(target.validation)
    unit = target.unit
    all_rows = target.validation_with_screened
    detail = (
        f"From {target.minimum:.4g} to {amount(target.maximum, unit, 4)}, expect 95% of errors within "
        f"±{amount(half_width, unit, 2)}. Held-out RMSE is {amount(target.validation.rmse, unit)}."
    )
    if tone != "poor" and _grade(all_rows)[0] != tone and all_rows.r2 < target.validation.r2:
        tone = "caution"
        headline += ", if the screened rows are truly wrong"
        detail += f" With those rows it is {amount(all_rows.rmse, unit)}, so check them."
    elif (screened := all_rows.rows - target.validation.rows) > all_rows.rows / 20:
        detail += (
            f" The {screened:,} screened rows widen that interval: correct or blank them, and train again."
        )
    return Finding(target.name, tone, headline, detail)


def _error_table(card: Card) -> Table:
    rows = []
    for target in card.targets:
        name = with_unit(target.name, target.unit)
        kept, all_rows = target.validation, target.validation_with_screened
        rows.append((name, kept.rows, kept.rmse, all_rows.rmse, kept.bias, kept.median_absolute, kept.r2))
    note = (
        "Each row was predicted by a whole search that never saw it. Fit to measure means an error under a third "
        "of the references' SD, and rough screening under half. Later drift is not foreseen: validate on new samples."
    )
    return Table(
        "", ("Target", "Rows", "RMSE", "With screened", "Bias", "Median error", "R²"), rows, note=note
    )


def _error_charts(calibration: Calibration, target: Target, j: int, spectra: Spectra) -> Iterator[Chart]:
    reference, predicted = calibration.data.y[:, j], calibration.held_out[:, j]
    screened = np.isnan(calibration.trusted[:, j])
    yield from residuals.agreement_charts(target, reference, predicted, crossed=screened, labels=LABELS)
    yield residuals.time_chart(target, spectra, predicted - reference, crossed=screened, labels=LABELS)


def _screened(card: Card) -> Block:
    if not (rows := screened_rows(card)):
        return NONE_SCREENED
    return Table("Screened out of training", SCREENED_HEADER, rows, rest="milkwatch inspect lists them all.")


def _spectra(calibration: Calibration, card: Card, x: Floats, screened: Floats) -> Iterator[Block]:
    labels = f"{len(x)} spectra", "Screened (up to 3)"
    yield raw_chart(card.axis, x, screened[:3], labels=labels, wide=True)
    chains = {
        target.name: max(blend, key=lambda member: member.weight).steps
        for target, blend in zip(card.targets, calibration.blends, strict=True)
    }
    if card.classes and calibration.identification:
        chains[card.classes.name] = calibration.identification.steps
    # Targets with the same steps share their charts, unless a step was fitted to one target's references.
    groups: dict[str, list[str]] = {}
    for name, chain in chains.items():
        fitted_to = name if any(step.supervised for step in chain) else ""
        groups.setdefault(f"{[step.spec() for step in chain]}{fitted_to}", []).append(name)
    window = [calibration.window] if len(calibration.window.axis_) < x.shape[1] else []
    count = sum(len(window) + len(chains[names[0]]) for names in groups.values())
    x = x[: max(1, MOST_STEP_LINES // max(1, count))]
    yield "The steps are those of each target's leading pipeline."
    for names in groups.values():
        if not (chain := chains[names[0]]):
            yield f"{', '.join(names)}: no preprocessing."
        yield from step_charts(card.axis, x, [*window, *chain], prefix=f"{', '.join(names)}: ")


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
    best = []
    for name, measure, tried in searches:
        if len(tried) > 1:
            yield _progress_chart(name, measure, np.array([score for _, score in tried]))
            ranked = sorted((pair for pair in tried if np.isfinite(pair[1])), key=lambda pair: pair[1])
            best += [(name, pipeline, measure, float(score)) for pipeline, score in ranked[:BEST_LISTED]]
    if best:
        note = "These scores guided the search, so they are lower than the errors to expect."
        yield Table("The best single pipelines", ("Target", "Pipeline", "Measure", "Score"), best, note=note)


def _progress_chart(name: str, measure: str, scores: Floats) -> Chart:
    order = np.arange(1, len(scores) + 1)
    dots = Dots(order, scores, "Cross-validated", colour=GREY)
    best = Line(order, np.fmin.accumulate(scores), "Best so far")
    x, y = Scale("In the order tried", "whole"), Scale(f"{measure}, log scale", "log")
    return chart(f"{name}: {len(scores):,} pipelines", [dots, best], x=x, y=y, height=200)
