"""Telling classes apart, on simulated products."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import ndonnx as ndx
import numpy as np
import pytest
import xgboost
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier

from milkwatch.calibration.recipe import Recipe, read_recipe, with_options
from milkwatch.classification.classifiers import CLASSIFIERS, Forest, XGBoost, even_weights, softmax
from milkwatch.classification.identification import one_hot
from milkwatch.classification.search import ChosenClassifier, Classification
from milkwatch.cli.main import main
from milkwatch.data.folds import folds
from milkwatch.export.compiler import folded_projection
from milkwatch.io.table import save_table
from milkwatch.numerics.confusion import class_figures
from milkwatch.pipelines.views import Views
from milkwatch.regressors.trees import tick_scaling
from milkwatch.steps import SNV, PeakSparse, SavitzkyGolay
from milkwatch.train import dataset, train
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model, open_session
from tests.rig.manual import ROOT
from tests.rig.milk import QUICK, shuffled, table

MODELS = ROOT / "models"
PRODUCTS = {"plain": None, "sugared": 1060, "urea": 1460}
CHEAP = QUICK.model_copy(
    update={"classification": Classification(steps=[["snv"]], classifiers=[{"name": "plsda", "most": 8}])}
)


def additive(axis, centre):
    return np.exp(-(((axis - centre) / 40) ** 2)) if centre else 0 * axis


def products(samples, seed=0, strength=0.1):
    milk, labels = table(samples, seed=seed), [list(PRODUCTS)[row % 3] for row in range(samples)]
    values = milk.values + strength * np.array([additive(milk.axis, PRODUCTS[label]) for label in labels])
    return replace(milk, values=values, columns={**milk.columns, "product": labels})


LAB, NEW = products(45), products(30, seed=1)
DATA = one_hot(dataset(LAB, [], classify="product")[0])


def labelled(labels):
    return replace(LAB, columns={**LAB.columns, "product": list(labels)})


def trained(spectra, recipe=CHEAP, targets=()):
    return Model(train(spectra, targets, name="products", recipe=recipe, classify="product")[0])


def called(model, x):
    return [verdict.classification.label for verdict in model.assess(x)]


@pytest.fixture(scope="module")
def model():
    return trained(LAB, targets=["fat"])


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 2]], ids=["all", "one class absent"])
def test_a_classifier_learns_and_exports(name, classes):
    view = Views(DATA.take(DATA.y[:, classes].any(axis=1)))((SavitzkyGolay(5, 2, 2), SNV()))
    chosen = ChosenClassifier(view.steps, CLASSIFIERS[name]().fitted(view.data), 1.5, [])
    x = ndx.argument(shape=("N", len(DATA.axis)), dtype=ndx.float64)
    graph = ndx.build({"x": x}, {"p": chosen.probabilities(x, folded_projection)})
    (got,) = open_session(graph.SerializeToString()).run(None, {"x": NEW.values})
    np.testing.assert_allclose(got, chosen.probabilities(NEW.values), atol=1e-7)
    truth = np.arange(30) % 3
    assert (got.argmax(axis=1) == truth)[np.isin(truth, classes)].mean() >= 0.8
    assert np.delete(got, classes, axis=1).sum() < 1e-9


def test_the_trees_are_those_of_scikit_learn_and_xgboost():
    labels, (ticks, new) = (
        DATA.y.argmax(axis=1),
        (np.rint(tick_scaling(DATA.x)(x)) for x in (DATA.x, NEW.values)),
    )
    ours = Forest(20).fitted(DATA)
    theirs = RandomForestClassifier(20, max_depth=16, random_state=0).fit(ticks, labels, even_weights(labels))
    np.testing.assert_allclose(
        ours.trees_(ours.projection_(NEW.values)), theirs.predict_proba(new), atol=1e-12
    )
    ours = XGBoost(10, features=1).fitted(DATA)
    options = {"max_depth": 3, "learning_rate": 0.2, "min_child_weight": 0.1, "max_bin": 32, "base_score": 0}
    theirs = xgboost.XGBClassifier(n_estimators=10, n_jobs=1, **options).fit(ticks, labels)
    np.testing.assert_allclose(
        softmax(ours.head(ours.projection_(NEW.values))), theirs.predict_proba(new), atol=1e-5
    )


def test_the_default_classifiers_need_no_extra():
    assert [each.kind.name for each in Classification().classifiers] == ["plsda", "svm", "forest"]


def test_new_spectra_get_their_class_beside_their_values(model):
    labels = called(model, NEW.values)
    assert all(label in (truth, None) for label, truth in zip(labels, NEW.columns["product"], strict=True))
    assert labels.count(None) <= 3
    assert model.assess(NEW.values)[0].values["fat"] == pytest.approx(float(NEW.columns["fat"][0]), abs=0.3)
    assert model.card.classes.calibrated


def test_a_spectrum_unlike_any_class_is_unknown(model):
    for verdict in model.assess(NEW.values + 0.3 * additive(NEW.axis, 2400)):
        assert (verdict.quality, verdict.classification.label) == ("uncertain", None)
        assert "unknown_class" in verdict.reasons


def test_a_spectrum_between_two_classes_is_unknown(model):
    between = np.linspace(NEW.values[0], NEW.values[1], 200)
    doubtful = [v.classification for v in model.assess(between) if v.classification.probability < 0.6]
    assert doubtful
    assert {found.label for found in doubtful} == {None}


def test_the_probabilities_of_overlapping_classes_come_true():
    model, new = trained(products(150, strength=0.015)), products(900, seed=2, strength=0.015)
    probabilities = model.run(new.values)["probabilities"]
    right = probabilities.argmax(axis=1) == np.arange(900) % 3
    assert 0.45 < right.mean() < 0.97
    assert probabilities.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.07)


def test_every_fold_has_its_share_of_a_rare_class():
    data = dataset(labelled(["rare"] * 5 + ["common"] * 40), [], classify="product")[0]
    assert [held[:5].sum() for held in folds(data, 5)] == [1] * 5


def test_blanks_are_skipped_spellings_joined_and_a_small_class_uncalibrated():
    labels = ["", "Sugared ", "", *LAB.columns["product"][3:20], *["plain", "sugared", ""] * 9][:20]
    classes = trained(labelled([*labels, *[""] * 25])).card.classes
    assert (classes.labels, np.sum(classes.confusion), classes.calibrated) == (
        ("plain", "Sugared", "urea"),
        18,
        False,
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (shuffled(LAB.columns["product"]).tolist(), "no better than guessing"),
        (["plain"] * 45, "has 1 classes"),
        (map(str, range(45)), "more than one sample"),
        (["plain", "urea", "Unknown"] * 15, "other than 'unknown'"),
    ],
)
def test_hopeless_classes_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        trained(labelled(labels))


@pytest.mark.parametrize("name", ["default", "aom-plsda", "peak-sparse"])
def test_a_recipe_identifies_and_its_card_fits_the_same_again(name):
    table = read_recipe(MODELS / f"{name}.toml").model_dump(exclude_none=True)
    table["classification"] = table.get("classification", {}) | {"split": {"name": "kfold", "count": 2}}
    if name == "peak-sparse":  # its window is for 0.25 cm-1
        table["classification"]["steps"][0][0]["window"] = 5
    model = trained(LAB, with_options(Recipe.model_validate(table), {"folds": 2}))
    assert (model.run(NEW.values)["probabilities"].argmax(axis=1) == np.arange(30) % 3).mean() >= 0.9
    again = trained(LAB, Recipe.model_validate(model.card.recipe))
    np.testing.assert_allclose(*(m.run(NEW.values)["probabilities"] for m in (again, model)), atol=1e-9)


@pytest.mark.parametrize("direction", [1, -1])
def test_peak_sparse_takes_the_nearest_kept_point_within_its_tolerance(direction):
    rng = np.random.default_rng(0)
    axis, x = np.cumsum(rng.uniform(0.5, 3, 80))[::direction], rng.normal(size=(5, 80))
    for row, got in zip(x, PeakSparse(85, 4).fit(x, axis=axis).transform(x), strict=True):
        kept = np.flatnonzero(row > np.percentile(row, 85))
        nearest = kept[np.abs(axis[:, None] - axis[kept]).argmin(axis=1)]
        np.testing.assert_array_equal(got, np.where(np.abs(axis[nearest] - axis) <= 4, row[nearest], 0))


def test_the_figures_are_scikit_learns():
    truth, likeliest = np.random.default_rng(0).integers(3, size=(2, 50))
    figures = class_figures(truth, likeliest, 4)
    assert figures.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth, likeliest))
    assert figures.macro_f1 == pytest.approx(metrics.f1_score(truth, likeliest, average="macro"))
    assert np.array_equal(np.array(figures.confusion)[:3, :3], metrics.confusion_matrix(truth, likeliest))


def test_the_commands_train_predict_and_validate_classes(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, spectra in (("lab.csv", LAB), ("new.csv", NEW)):
        save_table(spectra, Path(name))
    Path("r.toml").write_text("folds = 2\nclassification = { steps = [['snv']], classifiers = ['plsda'] }")
    assert main(["train", "lab.csv", "--classify=product", "--recipe=r.toml", "--out=m.onnx"]) == 0
    assert "macro F1" in capsys.readouterr().out
    assert main(["predict", "m.onnx", "new.csv", "--report=new.html"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert list(rows[0])[:4] == ["sample", "product", "product_probability", "t2"]
    assert np.mean([row["product"] for row in rows] == np.array(NEW.columns["product"])) >= 0.8
    assert main(["validate", "m.onnx", "new.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["classes"]["accuracy"] >= 0.9
    assert all("sugared" in Path(page).read_text() for page in ("m.html", "new.html"))


def test_the_daemon_publishes_the_class(tmp_path, mosquitto, collector, make_daemon):
    (path := tmp_path / "m.onnx").write_bytes(train(LAB, [], name="m", recipe=CHEAP, classify="product")[0])
    make_daemon(mosquitto.url, path).start()
    for values in (LAB.values[1].tolist(), [1, 2]):
        collector.send({"values": values})
    found, bad = collector.results(2)
    assert found["classes"] == {"product": {"label": "sugared", "probability": pytest.approx(1, abs=0.2)}}
    assert (found["values"], bad["classes"]) == ({}, {})
