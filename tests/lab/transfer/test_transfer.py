"""Moving a model to a second, simulated instrument."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from scipy.interpolate import CubicSpline

from milkwatch import columns
from milkwatch.calibration.recipe import Recipe
from milkwatch.cli.main import main
from milkwatch.io.table import save_table
from milkwatch.simulate import AXIS, NOISE, simulate_milk, with_faults
from milkwatch.train import train
from milkwatch.transfer import transfer
from milkwatch.transfer.model_file import TransferRecord
from milkwatch.transfer.pairs import paired
from milkwatch.transfer.standardisation import Filters, Standardiser, settings
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model, open_session
from tests.rig.milk import QUICK, shuffled

pytestmark = pytest.mark.filterwarnings("error")

TARGETS = ["fat", "protein"]
OTHER_AXIS = np.linspace(920, 5005, 1300)


def elsewhere(milk, axis=OTHER_AXIS, noise=1.0, scale=1.0):
    """The same milk on an instrument with a shifted axis, another gain, a baseline and noise of its own."""
    values = CubicSpline(milk.axis[::-1], milk.values[:, ::-1], axis=1)(np.clip(axis + 2, *AXIS[[-1, 0]]))
    values = values * (1.15 - axis / 2e4) + 0.05 * np.sin(axis / 700)
    sd = noise * np.interp(axis, AXIS[::-1], NOISE[::-1])
    values += sd * np.random.default_rng(len(milk)).standard_normal(values.shape)
    return replace(milk, axis=axis, values=scale * values)


def named(spectra, names):
    return replace(spectra, columns={**spectra.columns, "sample": list(names)})


def recorded(content):
    return TransferRecord.model_validate(Model(content).card.transfer)


def references(milk):
    return np.column_stack([columns.numbers(milk, target) for target in TARGETS])


def rmse(errors):
    return np.sqrt(np.mean(errors**2, axis=0))


def flagged(model, spectra):
    return np.mean([bool({"t2", "q"} & set(verdict.reasons)) for verdict in model.assess(spectra.values)])


@pytest.fixture(scope="module")
def parent():
    return train(simulate_milk(100, replicates=1), TARGETS, name="first", recipe=QUICK)[0]


@pytest.fixture(scope="module")
def pairs():
    return simulate_milk(15, replicates=1, seed=1)


@pytest.fixture(scope="module")
def later():
    return simulate_milk(300, replicates=1, seed=2)


@pytest.fixture(scope="module")
def moved(parent, pairs):
    return transfer(parent, pairs, elsewhere(pairs), name="second")


@pytest.mark.parametrize(("instrument", "worse"), [({"scale": 1000}, 1.2), ({"axis": AXIS, "noise": 4}, 2.5)])
def test_errors_intervals_and_limits_are_right_for_the_new_instrument(
    parent, pairs, later, instrument, worse
):
    model = Model(transfer(parent, pairs, elsewhere(pairs, **instrument), name="second"))
    new, y = elsewhere(later, **instrument), references(later)
    outputs = model.run(new.values)
    errors = rmse(outputs["values"] - y)
    assert (errors < worse * rmse(Model(parent).run(later.values)["values"] - y)).all()
    stated = np.array([target.validation.rmse for target in model.card.targets])
    assert ((0.9 * errors < stated) & (stated < 2 * errors)).all()
    assert np.mean((outputs["low"] < y) & (y < outputs["high"])) > 0.93
    assert (np.median(outputs["high"] - outputs["values"], axis=0) < 4 * errors).all()
    assert flagged(model, new) < 0.06
    sds = [kind.sd for kind in model.card.disturbances.kinds]
    assert outputs["disturbances"].std(axis=0) == pytest.approx(sds, rel=0.5)
    assert model.card.axis.values == tuple(new.axis)


@pytest.mark.parametrize("fault", ["air bubble", "fouling", "spike", "half signal"])
def test_faults_are_still_flagged(moved, later, fault):
    milk = later.take(np.arange(30))
    if fault == "spike":
        milk.values[:, 700] += 0.05
    elif fault == "half signal":
        milk.values[:] /= 2
    else:
        milk = with_faults(milk, dict.fromkeys(range(30), fault))
    assert flagged(Model(moved), elsewhere(milk)) > 0.9


def test_pairs_of_similar_milk_do_not_flatten_the_range(parent, later):
    y = references(later)
    middle = later.take(np.argsort(np.abs(y[:, 0] - y[:, 0].mean()))[:100:7])
    model = Model(transfer(parent, middle, elsewhere(middle), name="second"))
    fat = model.run(elsewhere(later).values)["values"][:, 0]
    assert np.polyfit(y[:, 0], fat, 1)[0] == pytest.approx(1, abs=0.07)


def test_a_transferred_model_transfers_again(parent, moved, pairs, later):
    axis = np.linspace(5010, 915, 1100)
    back = transfer(moved, elsewhere(pairs), elsewhere(pairs, axis, scale=3), name="third")
    wanted = Model(parent).run(later.values)["values"]
    got = Model(back).run(elsewhere(later, axis, scale=3).values)["values"]
    assert (rmse(got - wanted) < 0.2 * wanted.std(axis=0)).all()
    assert (recorded(back).parent, recorded(back).earlier.parent) == (Model(moved).id, Model(parent).id)


def test_the_order_of_rows_does_not_change_the_pairs(pairs):
    first, second = paired(pairs, pairs), paired(pairs, pairs.take(shuffled(15)))
    assert np.array_equal(first.secondary.x, second.secondary.x)


def test_replicates_count_as_one_sample(parent):
    milk = simulate_milk(9, replicates=3, seed=3)
    content = transfer(parent, milk.take(np.arange(0, 27, 2)), elsewhere(milk), name="second")
    assert len(recorded(content).samples) == 9
    with pytest.raises(
        InputError, match=r"7 distinct samples .* at least 8.* secondary only: 'sim0008', 'sim0009'"
    ):
        transfer(parent, milk.take(np.arange(21)), elsewhere(milk), name="second")


def test_spoilt_and_mixed_up_pairs_are_left_out_and_do_not_blind_the_monitor(parent, moved, pairs):
    secondary = elsewhere(with_faults(pairs, {5: "air bubble"}))
    y = references(pairs)[:, 0]
    swapped = [int(y.argmin()), int(y.argmax())]
    secondary.values[swapped] = secondary.values[swapped[::-1]]
    content = transfer(parent, pairs, secondary, name="second")
    assert set(recorded(content).samples) == set(np.delete(columns.samples(pairs), [5, *swapped]))
    assert Model(content).card.limits.q < 1.5 * Model(moved).card.limits.q


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a: (elsewhere(a, AXIS), a), "give as --primary"),
        (lambda a: (a, named(elsewhere(a), np.roll(columns.samples(a), 1))), "same sample in both files"),
        (lambda a: (a, named(elsewhere(a), [""] * 15)), "line 2, column 'sample': it is blank"),
        (lambda a: (a, replace(a, columns={})), "no column 'sample'"),
        (lambda a: (a, elsewhere(a, OTHER_AXIS[200:])), "does not cover"),
        (lambda a: (a, replace(a, signal="transmittance")), "export them in absorbance"),
        (lambda a: (a, replace(a, values=np.tile(a.values[0], (15, 1)))), "very spectrum of another"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(parent, pairs, spoil, message):
    with pytest.raises(InputError, match=message):
        transfer(parent, *spoil(pairs), name="second")


def test_other_outputs_pass_through(parent, pairs):
    proto = onnx.load_from_string(parent)
    proto.graph.node.append(helper.make_node("Neg", ["t2"], ["extra"]))
    proto.graph.output.append(helper.make_tensor_value_info("extra", TensorProto.DOUBLE, [None]))
    content = transfer(proto.SerializeToString(), pairs, elsewhere(pairs), name="second")
    extra, t2 = open_session(content).run(["extra", "t2"], {"spectra": elsewhere(pairs).values})
    assert extra == pytest.approx(-t2)


def test_a_classifier_with_no_targets_keeps_its_classes(pairs, later):
    milk = simulate_milk(60, replicates=1)
    kinds = np.where(references(milk)[:, 0] > 5.6, "rich", "lean").tolist()
    milk = replace(milk, columns={"kind": kinds})
    recipe = Recipe(folds=3, classification={"steps": [], "classifiers": [{"name": "plsda", "most": 4}]})
    content = train(milk, [], classify="kind", name="first", recipe=recipe)[0]
    model = Model(transfer(content, pairs, elsewhere(pairs), name="second"))
    wanted, got = Model(content).run(later.values), model.run(elsewhere(later).values)
    assert np.mean(wanted["probabilities"].argmax(axis=1) == got["probabilities"].argmax(axis=1)) > 0.95
    assert np.mean(got["novelty"] > 1) < np.mean(wanted["novelty"] > 1) + 0.1
    assert list(model.card.transfer["disagreement"]) == ["kind_probability"]


def test_a_graph_with_a_loop_can_be_wrapped(pairs):
    pipelines = [{"steps": ["als"], "regressor": "ridge"}]
    recipe = Recipe(folds=3, unpredictable="keep", search={"name": "fixed", "pipelines": pipelines})
    milk = simulate_milk(25, replicates=1, seed=4)
    milk = replace(milk, axis=milk.axis[::8], values=milk.values[:, ::8])
    content = train(milk, ["fat"], name="first", recipe=recipe)[0]
    primary = milk.take(np.arange(10))
    model = Model(transfer(content, primary, replace(primary, values=2 * primary.values), name="second"))
    assert model.run(2 * milk.values)["values"] == pytest.approx(Model(content).run(milk.values)["values"])


def test_the_exported_map_is_the_one_that_was_scored_and_stops_at_a_gap():
    axis, rng = np.r_[0:150, 300:450].astype(float), np.random.default_rng(0)
    standardiser, x = Standardiser(Filters(axis), *rng.normal(size=(2, 9, 300))), rng.normal(size=(4, 300))
    chosen = settings(300)[::7]
    affine = standardiser.affine(chosen)
    assert affine(x) == pytest.approx(standardiser.apply(chosen, x).mean(axis=0))
    assert affine.band[:150, 150:].nnz == affine.band[150:, :150].nnz == 0


def test_the_command_reports_the_disagreement_and_the_unmatched(parent, pairs, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.onnx").write_bytes(parent)
    secondary = named(elsewhere(pairs), ["stray", *columns.samples(pairs)[1:]])
    for name, spectra in (("a.csv", pairs), ("b.csv", secondary)):
        save_table(spectra, tmp_path / name)
    command = ["transfer", "a.onnx", "--primary", "a.csv", "--secondary", "b.csv", "--out"]
    assert main([*command, "b.onnx"]) == 0
    out, err = capsys.readouterr()
    before, after = map(float, next(line for line in out.splitlines() if line.startswith("fat")).split()[1:3])
    assert after < before / 3
    assert "on 14 paired samples" in out
    assert "1 with a spectrum from the primary only: 'sim0001'" in err
    assert "1 with a spectrum from the secondary only: 'stray'" in err
    assert Model.load("b.onnx").card.name == "b"
    assert main([*command, "a.onnx"]) == 2
    assert (tmp_path / "a.onnx").read_bytes() == parent
