"""The report of `compare`."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version

import numpy as np

from milkwatch.calibration.comparison import Score
from milkwatch.calibration.recipe import Recipe
from milkwatch.columns import key
from milkwatch.data.dataset import Dataset
from milkwatch.data.spectra import data_hash
from milkwatch.export.model_file import LIBRARIES
from milkwatch.report.page import Cell, Chart, Finding, Section, Table, chart, page
from milkwatch.report.sections import identity_table, recipe_listing
from milkwatch.report.wording import DIFFERENCE_HEADER, amount, with_unit
from milkwatch_edge.formats.plot import GREY, INK, PALE, Dots, Line, Scale, Spans

HEADER = ("Recipe", "RMSE", "Median error", *DIFFERENCE_HEADER)


def comparison_report(
    scores: Sequence[Score], held_out_by: str, recipes: Mapping[str, Recipe], data: Dataset
) -> bytes:
    """The report as HTML. The first recipe is the baseline."""
    findings = []
    sections = []
    for target in dict.fromkeys(score.target for score in scores):
        own = [score for score in scores if score.target == target]
        unit = _unit(recipes, target)
        findings.append(_finding(own, unit))
        sections.append(Section(target, [_box_plot(own, unit), Table("", HEADER, [*map(_row, own)])]))
    listings = [
        recipe_listing(name, recipe.model_dump(mode="json", exclude_none=True))
        for name, recipe in recipes.items()
    ]
    versions = {library: version(library) for library in LIBRARIES}
    table = identity_table({"Data SHA256": data_hash(data.axis, data.x, data.y)}, versions)
    facts = {
        "Data": f"{len(data):,} spectra of {len(np.unique(data.samples)):,} samples",
        "Held out": f"{max(len(score.fold_rmse) for score in scores)} folds by {held_out_by}",
        "Baseline": scores[0].recipe,
    }
    caveat = "Folds share training rows, so the p-values are optimistic. Take them as a guide."
    sections.append(Section("Record", [table, *listings]))
    name = ", ".join(recipes)
    return page(
        "Comparison of recipes", name, facts=facts, findings=findings, sections=sections, warnings=[caveat]
    )


def _unit(recipes: Mapping[str, Recipe], target: str) -> str | None:
    """The first unit that any recipe gives the target, or else the first default unit."""
    units = [recipe.units for recipe in recipes.values()]
    named = (unit for each in units for name, unit in each.targets.items() if key(name) == key(target))
    return next(named, next((each.default for each in units if each.default), None))


def _finding(scores: Sequence[Score], unit: str | None) -> Finding:
    baseline = scores[0]
    others = sorted(scores[1:], key=lambda score: score.rmse)
    verdicts = [score.difference.verdict if score.difference else "" for score in others]
    best_other = others[verdicts.index("better") if "better" in verdicts else 0]
    detail = (
        f"Held-out RMSE is {amount(baseline.rmse, unit)} with {baseline.recipe} "
        f"and {amount(best_other.rmse, unit)} with {best_other.recipe}."
    )
    if "better" in verdicts:
        return Finding(
            baseline.target, "good", f"{best_other.recipe} is better than {baseline.recipe}", detail
        )
    if set(verdicts) == {"worse"}:
        return Finding(baseline.target, "good", f"{baseline.recipe} is the best", detail)
    return Finding(baseline.target, "neutral", f"No recipe is clearly better than {baseline.recipe}", detail)


def _box_plot(scores: Sequence[Score], unit: str | None) -> Chart:
    rows = np.arange(len(scores))
    folds = np.array([score.fold_rmse for score in scores])
    least, lower, median, upper, most = np.quantile(folds, [0, 0.25, 0.5, 0.75, 1], axis=1)
    ticks = np.column_stack([rows - 0.25, rows + 0.25, np.full(len(rows), np.nan)]).ravel()
    layers = (
        Spans(rows, least, most, label="Range", colour=GREY, width=1.2),
        Spans(rows, lower, upper, label="Middle half", colour=PALE, width=20),
        Line(np.repeat(median, 3), ticks, "Median", colour=INK, width=2),
        Dots(folds.ravel(), np.repeat(rows, folds.shape[1]), "Fold"),
    )
    x = Scale(with_unit("RMSE", unit))
    y = Scale(names=[score.recipe for score in scores], reverse=True)
    return chart("RMSE by fold", layers, x=x, y=y, wide=True, height=62 + 40 * len(scores))


def _row(score: Score) -> list[Cell]:
    cells: list[Cell] = [score.recipe, score.rmse, score.median_absolute]
    if not (d := score.difference):
        return [*cells, "", "", "", "", "the baseline"]
    return [*cells, str(d), d.test, d.p_corrected, d.cohens_d, d.verdict]
