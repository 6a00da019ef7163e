"""Simulated milk from a disturbed instrument. `python -m benchmarks.disturbances` is the long form, on real milk."""

import re
from dataclasses import replace

import numpy as np
import pytest

from milkwatch import columns
from milkwatch.calibration.recipe import Recipe, read_recipe, with_options
from milkwatch.data.disturbances import usual_sizes
from milkwatch.report.training import training_report
from milkwatch.simulate import simulate_milk
from milkwatch.train import train
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model
from tests.rig.disturbances import KINDS, SIZES, band, warped, wrongly_good
from tests.rig.milk import QUICK

TARGETS = ("fat", "protein", "lactose")


def simulated(count, seed):
    """From 926 to 1850 cm-1, at every channel."""
    milk = simulate_milk(count, replicates=1, seed=seed)
    kept = milk.axis < 1850
    cells = {name: column for name, column in milk.columns.items() if name != "time"}
    return replace(milk, axis=milk.axis[kept], values=milk.values[:, kept], columns=cells)


LAB, NEW = simulated(100, seed=0), simulated(60, seed=1)
AXIS = LAB.axis
TRUTH = np.column_stack([columns.numbers(NEW, name) for name in TARGETS])
MELAMINE = band(AXIS, centre=1465, width=8)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    np.savetxt(folder / "melamine.csv", np.column_stack([AXIS, MELAMINE]), delimiter=",", fmt="%.8f")
    (folder / "recipe.toml").write_text(
        'folds = 3\nsearch = { name = "fixed", pipelines = [{ regressor = "ridge" }] }\n'
        '[monitor.signatures]\nmelamine = "melamine.csv"'
    )
    content, calibration = train(LAB, TARGETS, name="milk", recipe=read_recipe(folder / "recipe.toml"))
    return Model(content), calibration


def worst_share(model, kind):
    before = model.assess(NEW.values)
    return max(
        wrongly_good(model.assess(KINDS[kind](NEW.values, AXIS, size)), before, TRUTH).mean()
        for size in SIZES
    )


@pytest.mark.parametrize("kind", ["shift", "blur", "water band", "stretch"])
def test_a_disturbance_of_any_size_seldom_gives_a_wrong_number_marked_good(trained, kind):
    assert worst_share(trained[0], kind) <= 0.05


def test_without_the_estimated_errors_a_tilt_would_more_often(trained):
    _, calibration = trained

    def share(fitted):
        shares = []
        for size in SIZES:
            outputs = fitted.outputs(KINDS["tilt"](NEW.values, AXIS, size))
            passed = (np.column_stack([outputs["t2"], outputs["q"]]) < fitted.monitor.limits).all(axis=1)
            wrong = np.abs(outputs["values"] - TRUTH) > outputs["high"] - outputs["low"]
            shares.append(np.mean(passed & wrong.any(axis=1)))
        return max(shares)

    assert share(calibration) < share(replace(calibration, errors=None)) / 2


def test_the_estimated_error_is_the_one_that_a_disturbance_causes(trained):
    model, _ = trained
    before, after = model.run(NEW.values), model.run(warped(NEW.values, AXIS, 0.3))
    moved, estimated = ((after[name] - before[name]).mean(axis=0) for name in ("values", "errors"))
    assert estimated[: len(TARGETS)] == pytest.approx(moved, abs=0.4 * np.abs(moved).max())


def test_undisturbed_milk_stays_good_and_within_its_intervals(trained):
    outputs = trained[0].run(NEW.values)
    assert np.mean([verdict.quality == "good" for verdict in trained[0].assess(NEW.values)]) >= 0.93
    assert np.mean((outputs["low"] <= TRUTH) & (outputs["high"] >= TRUTH)) >= 0.93


@pytest.mark.parametrize(
    ("disturbed", "words"),
    [
        (warped(NEW.values, AXIS, 0.25), r"wavelength shift of about -?(0\.9\d|1|1\.\d) cm-1"),
        (KINDS["blur"](NEW.values, AXIS, 0.3), r"resolution lost"),
        (0.75 * NEW.values, r"signal (2\d|3[0-2])% low: added water or a shorter path"),
        (NEW.values + 0.05 * (AXIS[100] == AXIS), f"spike at {AXIS[100]:.5g} cm-1"),
        (NEW.values + np.random.default_rng(0).normal(0, 0.003, NEW.values.shape), "noisy spectrum"),
        (NEW.values + 0.01 * band(AXIS, 1320, 8), r"unknown substance near 13[12]\d"),
        (NEW.values + 0.008 * MELAMINE, r"melamine of about 0\.0(0[5-9]\d?|1[01]?) times its signature"),
    ],
    ids=["shift", "blur", "water", "spike", "noise", "substance", "melamine"],
)
def test_the_cause_is_named_with_its_size(trained, disturbed, words):
    verdicts = trained[0].assess(disturbed)
    assert np.mean([bool(re.match(words, verdict.detail or "")) for verdict in verdicts]) >= 0.9


def test_the_report_gives_each_disturbance_and_the_limit_of_detection(trained):
    model, calibration = trained
    html = training_report(calibration, model.card, LAB).decode()
    (melamine,) = (kind for kind in model.card.disturbances.kinds if kind.contaminant)
    assert melamine.sd == pytest.approx(model.run(NEW.values)["disturbances"][:, -1].std(), rel=0.4)
    for words in ("Shift of 0.12 cm-1", "Gain of 2%", "melamine", f"{3.3 * melamine.sd:.2g}"):
        assert words in html


def test_a_diluent_that_is_not_zero_is_estimated_as_a_share():
    water = band(AXIS, centre=1640, width=40) + 0.2
    signatures = {"diluent": {"axis": AXIS.tolist(), "values": water.tolist()}}
    recipe = Recipe(folds=3, search=QUICK.search, monitor={"signatures": signatures})
    model = Model(train(replace(LAB, values=LAB.values + water), TARGETS, name="milk", recipe=recipe)[0])
    verdicts = model.assess(0.7 * NEW.values + water)
    assert np.mean([verdict.cause == "diluent" for verdict in verdicts]) >= 0.9
    assert np.median([verdict.disturbances[-1] for verdict in verdicts]) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("entry", "message"),
    [('melamine = "absent.csv"', "absent.csv"), ('gain = "a.csv"', "a cause of this name")],
)
def test_a_faulty_signature_is_named(tmp_path, entry, message):
    (tmp_path / "recipe.toml").write_text(f"[monitor.signatures]\n{entry}")
    with pytest.raises(InputError, match=rf"monitor\.signatures.*{message}"):
        read_recipe(tmp_path / "recipe.toml")


def test_added_water_does_not_hide_a_contaminant(trained):
    verdicts = trained[0].assess(0.8 * NEW.values + 0.005 * MELAMINE)
    assert np.mean(["melamine" in (verdict.detail or "") for verdict in verdicts]) >= 0.9


def test_less_than_none_of_a_contaminant_trips_no_limit(trained):
    sizes = trained[1].sizes
    less, more = (sizes.ratios(sizes.estimate(NEW.values + each * MELAMINE))[:, -1] for each in (-0.01, 0.01))
    assert (less == 0).all()
    assert (more > 1).all()


@pytest.mark.parametrize(
    ("signature", "exclude", "message"),
    [
        ({"signal": "transmittance"}, [], "it is in transmittance, and the spectra are in absorbance"),
        ({"unit": "nm"}, [], "it is in nm, and the spectra are in cm-1"),
        ({}, [[1400, 1530]], "next to zero on the channels that the model uses"),
    ],
)
def test_a_signature_that_could_screen_for_nothing_is_refused(signature, exclude, message):
    signatures = {"melamine": {"axis": AXIS.tolist(), "values": MELAMINE.tolist(), **signature}}
    recipe = Recipe(folds=3, search=QUICK.search, exclude=exclude, monitor={"signatures": signatures})
    with pytest.raises(InputError, match=message):
        train(LAB, TARGETS, name="milk", recipe=recipe)


def test_a_model_trained_to_ignore_a_shift_does():
    def moved(ignore_shift):
        recipe = with_options(QUICK, {"ignore_shift": ignore_shift})
        model = Model(train(LAB, TARGETS, name="milk", recipe=recipe)[0])
        return np.abs(
            model.run(warped(NEW.values, AXIS, 0.1))["values"] - model.run(NEW.values)["values"]
        ).mean()

    assert moved(0.1 * abs(AXIS[1] - AXIS[0])) < moved(0) / 3
    assert (Recipe().shift_size(AXIS), QUICK.shift_size(AXIS)) == (usual_sizes(AXIS)["shift"], 0)
