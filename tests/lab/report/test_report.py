import html
import re
from dataclasses import replace

import numpy as np
import pytest

from milkwatch.calibration.comparison import Score, difference
from milkwatch.calibration.recipe import Recipe, with_options
from milkwatch.report.comparison import comparison_report
from milkwatch.report.prediction import prediction_report
from milkwatch.report.spectra import sensitivities, spectral_scale
from milkwatch.report.training import training_report
from milkwatch.report.validation import validation_report
from milkwatch.simulate import simulate_milk
from milkwatch.train import train
from milkwatch.validation.assessing import assess
from milkwatch.validation.results import Criteria
from milkwatch.validation.validate import design_of, validate
from milkwatch_edge.model.card import Axis
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Classification
from tests.rig.browser import chromium
from tests.rig.milk import CHANNELS, QUICK, milk, table

EVIL = "</svg><img src=x onerror=alert(1)>\"'{{7*7}}&lt;"
FAT, KIND, RICH = f"fat{EVIL}", f"kind{EVIL}", f"<script>a()</script>{EVIL}"
STEPS = [["snv"], [{"name": "pca", "variance": 0.99}]]
RECIPE = Recipe.model_validate(
    QUICK.model_dump()
    | {"units": {"default": "<i>%"}, "classification": {"steps": STEPS, "classifiers": ["plsda"]}}
)


def hostile(samples, replicates=1, seed=0):
    spectra = simulate_milk(samples, replicates=replicates, seed=seed)
    fat = spectra.columns["fat"]
    columns = {
        "sample": [name + EVIL for name in spectra.columns["sample"]],
        "time": spectra.columns["time"],
        "run": [str(row % 3) for row in range(len(spectra))],
        FAT: fat,
        KIND: [RICH if float(value) > 5.6 else "lean" for value in fat],
    }
    return replace(
        spectra, axis=spectra.axis[CHANNELS], values=spectra.values[:, CHANNELS].copy(), columns=columns
    )


def text(report):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", report.decode().partition("<body>")[2])).split())


def validated(model, spectra, limits=None, design=None):
    verdicts = assess(model, spectra)
    return validation_report(
        model, spectra, verdicts, validate(model, spectra, verdicts, limits or {}, design)
    )


def score(recipe, rmse, baseline=None):
    return Score(
        FAT,
        recipe,
        rmse.mean(),
        0.1,
        rmse.tolist(),
        None if baseline is None else difference(rmse, baseline, 1),
    )


FOLDS = np.array([0.21, 0.25, 0.22, 0.28, 0.24])


@pytest.fixture(scope="module")
def trained():
    spectra = hostile(60)
    spectra.values[3], spectra.columns[FAT][9] = np.nan, "9.9"
    content, calibration = train(spectra, [FAT], classify=KIND, name=EVIL, recipe=RECIPE)
    return Model(content), calibration, spectra


def test_every_report_opens_offline_prints_and_keeps_names_as_text(trained, tmp_path):
    model, calibration, spectra = trained
    new = hostile(4, replicates=6, seed=1)
    new.values[5] *= 0.5
    scores = [score(EVIL, FOLDS), score("b", FOLDS / 2, FOLDS)]
    reports = [
        (training_report(calibration, model.card, spectra), [RICH, f"sim0010{EVIL}", "Residuals over time"]),
        (
            prediction_report(model, new, assess(model, new)),
            [KIND, f"sim0001{EVIL}", "Classes, likeliest first"],
        ),
        (
            validated(model, new, design=design_of(new, "sample", "run", Criteria())),
            [RICH, f"sim0001{EVIL}", "Control chart", "Accuracy profile"],
        ),
        (
            comparison_report(scores, EVIL, {EVIL: RECIPE, "b": QUICK}, milk(20)),
            ["RMSE by fold", "RMSE (<i>%)"],
        ),
    ]
    with chromium() as tab:
        for number, (report, expected) in enumerate(reports):
            (path := tmp_path / f"{number}.html").write_bytes(report)
            tab.page.goto(path.as_uri())
            shown = tab.page.inner_text("body")
            assert [words for words in expected if words not in shown] == []
            assert FAT in tab.page.locator(".findings .subject").all_inner_texts()
            assert tab.page.locator("script, img, i, link").count() == 0
            assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert tab.page.locator("figure > svg").first.bounding_box()["height"] > 100
            assert tab.page.pdf().startswith(b"%PDF")
        assert len(tab.requests) == len(reports)
        assert tab.problems == []


def test_the_training_report_gives_the_cards_figures_and_screened_rows(trained):
    model, calibration, spectra = trained
    shown, card = text(training_report(calibration, model.card, spectra)), model.card
    assert {4, 10} <= {row.row for row in card.training.screened}
    assert all(row.reason in shown for row in card.training.screened)
    for words in (f"{card.targets[0].validation.rmse:#.4g}", card.training.sha256, "simulated", "Component"):
        assert words in shown


@pytest.mark.parametrize(
    ("r2", "with_screened", "verdict"),
    [
        (0.95, 0.93, "Fit to measure From"),
        (0.95, 0.5, "Fit to measure, if the screened rows are truly wrong"),
        (0.8, 0.8, "Fit for rough screening only From"),
        (0.6, 0.6, "Too weak to rely on"),
    ],
)
def test_the_verdict_follows_the_held_out_error(trained, r2, with_screened, verdict):
    model, calibration, spectra = trained
    target = model.card.targets[0]
    errors = [target.validation.model_copy(update={"r2": value}) for value in (r2, with_screened)]
    target = target.model_copy(update={"validation": errors[0], "validation_with_screened": errors[1]})
    assert verdict in text(
        training_report(calibration, model.card.model_copy(update={"targets": (target,)}), spectra)
    )


def test_a_model_may_have_classes_only():
    spectra = hostile(40)
    content, calibration = train(spectra, [], classify=KIND, name="kinds", recipe=RECIPE)
    model = Model(content)
    assert "Confusion matrix" in text(training_report(calibration, model.card, spectra))
    assert "Confusion matrix" in text(validated(model, spectra))
    shown = text(prediction_report(model, spectra, assess(model, spectra)))
    assert "1. snv" in shown
    assert "Then, inside the model: pca(" in shown


@pytest.mark.parametrize(("probability", "why"), [(0.55, "under the threshold"), (0.99, "unlike those")])
def test_an_unknown_spectrum_is_not_forced_into_a_class(trained, probability, why):
    model, one = trained[0], hostile(1, seed=2)
    unknown = Classification(None, probability, {"lean": probability, RICH: 1 - probability})
    verdict = replace(
        assess(model, one)[0], quality="uncertain", reasons=("unknown_class",), classification=unknown
    )
    report = prediction_report(model, one, [verdict])
    assert f"{KIND} Unknown" in text(report)
    assert why in text(report)
    assert b'<li class="good">' not in report


def test_unusable_spectra_on_another_axis_with_odd_times_still_get_a_report(trained):
    model, spectra = trained[0], simulate_milk(3)
    spectra = replace(spectra, values=np.ones_like(spectra.values), columns={"time": ["Monday"] * 6})
    shown = text(prediction_report(model, spectra, assess(model, spectra)))
    assert "No value to rely on" in shown
    assert "6 bad" in shown


def test_a_missed_acceptance_limit_leads_the_validation_report(trained):
    assert "Does not meet the acceptance limit" in text(
        validated(trained[0], hostile(12, seed=3), {FAT: 1e-4})
    )


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (FOLDS / 2, "b is better than a"),
        (FOLDS * 2, "a is the best"),
        (FOLDS[::-1], "No recipe is clearly better"),
    ],
)
def test_a_comparison_names_a_winner_only_where_the_test_does(other, verdict):
    scores = [score("a", FOLDS), score("b", other, FOLDS)]
    assert verdict in text(comparison_report(scores, "day", {"a": QUICK, "b": QUICK}, milk(20)))


def test_sensitivity_is_the_coefficient_times_the_sd_and_sees_a_threshold():
    x, coefficients = np.random.default_rng(0).normal(size=(200, 40)), np.linspace(-1, 1, 40)
    found = sensitivities(lambda z: {"values": np.column_stack([z @ coefficients, z[:, 7] // 0.5])}, x)[
        "values"
    ]
    assert found[0] == pytest.approx(np.abs(coefficients) * x.std(axis=0))
    assert np.flatnonzero(found[1]).tolist() == [7]


@pytest.mark.parametrize("values", [(1000, 2000), (2000, 1000)])
def test_wavenumbers_fall_and_wavelengths_rise_whatever_the_tables_order(values):
    scales = [spectral_scale(Axis(values=values, unit=unit)) for unit in ("cm-1", "nm")]
    assert [(s.label, s.reverse) for s in scales] == [("Wavenumber (cm⁻¹)", True), ("Wavelength (nm)", False)]


def test_without_a_unit_only_an_axis_beyond_the_near_infrared_is_taken_as_wavenumbers():
    axes = [(941, 3822), (1100, 2500), (0, 4000)]
    assert [spectral_scale(Axis(values=values)).reverse for values in axes] == [True, False, False]


def test_reports_of_ten_thousand_spectra_stay_under_five_megabytes():
    spectra = table(10_000)
    recipe = with_options(QUICK, {"screening": {"spectra": False, "references": False}})
    content, calibration = train(spectra, ["fat", "protein"], name="many", recipe=recipe)
    model = Model(content)
    names = [name + "x" * 1000 for name in spectra.columns["sample"]]
    diluted = replace(spectra, values=spectra.values / 2, columns={**spectra.columns, "sample": names})
    assert len(training_report(calibration, model.card, spectra)) < 5e6
    assert len(prediction_report(model, diluted, assess(model, diluted))) < 5e6
    assert len(validated(model, diluted)) < 5e6
