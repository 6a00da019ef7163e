"""A non-linear step must not turn a spectrum that the raw T² and Q pass into a wrong number marked good."""

from dataclasses import replace

import numpy as np
import pytest

from milkwatch.calibration.fitting import calibrate
from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset, Membership
from milkwatch.data.spectra import Spectra
from milkwatch.export.model_file import Labels, model_file
from milkwatch.transfer import transfer
from milkwatch_edge.model.runner import Model

pytestmark = pytest.mark.filterwarnings("error")

AXIS = np.linspace(1000, 1600, 60)
BANDS = np.exp(-(((AXIS - np.array([[1100], [1300], [1500]])) / 45) ** 2))
LSNV = {"name": "lsnv", "window": 20}


def scattered(count, seed=0, odd=False):
    """Simulated spectra whose strength varies widely, and their analyte. Odd ones are faint."""
    rng = np.random.default_rng(seed)
    analyte, other = rng.uniform(0.3, 0.7, (2, count))
    strength = rng.uniform(0, 0.02, (count, 1)) if odd else 0.25 + rng.gamma(3, 0.25, (count, 1))
    x = strength * (np.column_stack([analyte, np.ones(count), other]) @ BANDS + 0.05)
    return x + rng.normal(0, 1e-3, x.shape), analyte


def mixed(count, seed=0, odd=False):
    """Simulated mixtures of three bands, and the first one's height. Odd ones lack the second."""
    rng = np.random.default_rng(seed)
    heights = rng.uniform(0, 1, (count, 3))
    heights[:, 1] = rng.uniform(-0.02, 0.02, count) if odd else 0.1 + rng.gamma(2, 0.2, count)
    return heights @ BANDS + 0.05 + rng.normal(0, 2e-3, (count, len(AXIS))), heights[:, 0]


def overlapped(count, seed=0, odd=False):
    """The analyte is a small band on a larger one, which odd spectra lack. The rest of the spectrum is as usual."""
    rng = np.random.default_rng(seed)
    analyte, others = rng.uniform(0.3, 0.7, count), rng.uniform(0.3, 1, (count, 2))
    height = rng.uniform(0, 0.01, (count, 1)) if odd else 0.1 + rng.gamma(2, 0.2, (count, 1))
    middle = height * (BANDS[1] + 0.2 * analyte[:, None] * BANDS[1] * (AXIS - 1300) / 45)
    return middle + others @ BANDS[::2] + rng.normal(0, 3e-4, middle.shape), analyte


def fitted(x, y, steps):
    """With no steps, the default search."""
    search = (
        {"name": "fixed", "pipelines": [{"steps": steps, "regressor": "ridge"}]}
        if steps
        else {"name": "evidence"}
    )
    recipe = Recipe(folds=3, search=search, screening={"spectra": False, "references": False})
    return calibrate(Dataset.of(x, y, AXIS), recipe)


def good(model, x):
    return np.array([verdict.quality == "good" for verdict in model.assess(x)])


def wrong(model, x, y):
    """Whether each prediction is off by over three times its interval's half-width."""
    outputs = model.run(x)
    return np.abs(outputs["values"][:, 0] - y) > 3 * (outputs["high"] - outputs["values"])[:, 0]


CASES = {
    "default": (scattered, None),
    **{step: (scattered, [step]) for step in ("snv", "rnv", "msc", "emsc", "normalise", "absorbance")},
    "lsnv": (overlapped, [LSNV]),
    "als": (mixed, ["als"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_magnified_spectrum_is_not_marked_good_and_ordinary_ones_are(case):
    simulate, steps = CASES[case]
    calibration = fitted(*simulate(100), steps)
    model, (x, y) = Model(model_file(calibration, Labels(case))), simulate(300, 1, odd=True)
    assert not (good(model, x) & wrong(model, x, y)).any()
    unguarded = Model(model_file(replace(calibration, scale_guard=None, linearity_guard=None), Labels(case)))
    assert (good(unguarded, x) & wrong(unguarded, x, y)).sum() >= 10

    new = simulate(1000, 2)[0]
    passed = good(model, new)
    assert passed.mean() >= good(unguarded, new).mean() - 0.02
    np.testing.assert_allclose(model.run(new[passed])["q"], unguarded.run(new[passed])["q"])
    np.testing.assert_allclose(model.run(x)["q_bands"].sum(axis=1), model.run(x)["q"])


def test_a_magnified_training_row_is_beyond_the_limit_when_held_out_as_it_is_in_the_file():
    x, y = np.concatenate([scattered(100)[0], scattered(1, odd=True)[0]]), np.append(scattered(100)[1], 0.5)
    calibration = fitted(x, y, ["snv"])
    model, limit = Model(model_file(calibration, Labels("snv"))), calibration.monitor.limits[1]
    assert calibration.monitor.statistics(x[-1:])["q"] < limit < model.run(x[-1:])["q"]
    assert np.flatnonzero(calibration.monitor.held_out[:, 1] > 10 * limit).tolist() == [100]


def test_a_model_transferred_twice_keeps_its_guards():
    names = [str(row) for row in range(15)]
    content, x = model_file(fitted(*scattered(100), ["snv"]), Labels("snv")), scattered(15, 3)[0]
    for gain in (1, 2):
        primary = Spectra(AXIS, gain * x, names, {"sample": names})
        content = transfer(content, primary, replace(primary, values=2 * primary.values), name="next")
    assert not good(Model(content), 4 * scattered(50, 1, odd=True)[0]).any()
    assert good(Model(content), 4 * scattered(500, 2)[0]).mean() > 0.97


def test_a_linear_model_has_no_guard():
    calibration = fitted(*mixed(40), ["savgol", "autoscale"])
    assert (calibration.scale_guard, calibration.linearity_guard) == (None, None)


def test_a_classifier_does_not_pass_a_magnified_spectrum():
    x, y = scattered(100)
    data = replace(Dataset.of(x, axis=AXIS), classes=Membership("kind", ("lean", "rich"), (y > 0.5) * 1))
    recipe = Recipe(folds=3, classification={"steps": [["snv"]], "classifiers": ["plsda"]})
    model = Model(model_file(calibrate(data, recipe), Labels("kind")))
    assert all("q" in verdict.reasons for verdict in model.assess(scattered(50, 1, odd=True)[0]))
    assert np.mean(["q" in verdict.reasons for verdict in model.assess(scattered(500, 2)[0])]) < 0.03


@pytest.mark.parametrize("case", ["snv", "lsnv", "als"])
def test_a_transferred_model_keeps_its_guards(case):
    def elsewhere(x):
        return 1.2 * x + 0.1 + np.random.default_rng(len(x)).normal(0, 3e-4, x.shape)

    (simulate, steps), names = CASES[case], [str(row) for row in range(20)]
    primary = Spectra(AXIS, simulate(20, 3)[0], names, {"sample": names})
    parent = model_file(fitted(*simulate(100), steps), Labels(case))
    model = Model(
        transfer(parent, primary, replace(primary, values=elsewhere(primary.values)), name="second")
    )
    x, y = simulate(300, 1, odd=True)
    assert not (good(model, elsewhere(x)) & wrong(model, elsewhere(x), y)).any()
    new = simulate(1000, 2)[0]
    assert good(model, elsewhere(new)).mean() >= good(Model(parent), new).mean() - 0.02
