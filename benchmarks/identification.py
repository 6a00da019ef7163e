"""Identification beside scikit-learn: `python -m benchmarks.identification [default] [unknown] [peak_sparse]`."""

import warnings
from typing import Any

import numpy as np
from pybaselines.whittaker import asls
from scipy.interpolate import interp1d
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from benchmarks.cohort import split
from benchmarks.cost import side_by_side
from benchmarks.parts import run_parts
from benchmarks.recipes import MODELS
from milkwatch import columns
from milkwatch.calibration.recipe import Recipe, read_recipe, with_options
from milkwatch.data.spectra import Spectra
from milkwatch.train import train
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.runner import Model

SETS = ("meat", "mayonnaise", "strawberry", "milk_powder", "epa_gases")


def classes(spectra: Spectra) -> Any:
    return np.array(columns.text(spectra, "class"))


def trained(spectra: Spectra, recipe: Recipe) -> Model:
    return Model(train(spectra, [], name="classes", classify="class", recipe=recipe)[0])


def called(model: Model, spectra: Spectra) -> tuple[Any, Any]:
    """Each row's likeliest class, and whether it was called unknown."""
    found = [verdict.classification for verdict in model.assess(spectra.values) if verdict.classification]
    likeliest = [max(each.probabilities, key=each.probabilities.__getitem__) for each in found]
    return np.array(likeliest), np.array([each.label is None for each in found])


def peers(spectra: Spectra, x: Floats) -> tuple[Any, Any]:
    """What PLS-DA with cross-validated components, and a standardised RBF SVM from a grid search, call x."""
    labels, y = np.unique(classes(spectra), return_inverse=True)
    folds = list(StratifiedGroupKFold(5, shuffle=True, random_state=0).split(y, y, columns.samples(spectra)))
    dummies = np.eye(len(labels))[y]
    most = min(25, min(len(rows) for rows, _ in folds) - 2)
    models = [PLSRegression(k, scale=False) for k in range(1, most + 1)]
    guesses = [cross_val_predict(model, spectra.values, dummies, cv=folds).argmax(axis=1) for model in models]
    plsda = models[int(np.argmax([balanced_accuracy_score(y, guess) for guess in guesses]))]
    grid = {"svc__C": np.logspace(-1, 4, 6), "svc__gamma": np.logspace(-3, 1, 5) / x.shape[1]}
    svm = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, scoring="balanced_accuracy", cv=folds)
    return labels[plsda.fit(spectra.values, dummies).predict(x).argmax(axis=1)], labels[
        svm.fit(spectra.values, y).predict(x)
    ]


def default() -> None:
    print(f"{'Balanced accuracy':20}{'ours':>8}{'PLS-DA':>8}{'SVM':>8}{'ours, unknown as wrong':>24}")
    table = []
    for name in SETS:
        parts = split(name, "classification")
        likeliest, unknown = called(trained(parts.train, Recipe()), parts.test)
        guesses = likeliest, *peers(parts.train, parts.test.values), np.where(unknown, "", likeliest)
        table.append([balanced_accuracy_score(classes(parts.test), guess) for guess in guesses])
        print(f"{name:20}", *(f"{score:7.3f}" for score in table[-1]), flush=True)
    print(f"{'mean':20}", *(f"{score:7.3f}" for score in np.mean(table, axis=0)))


def unknown() -> None:
    """Each gas in turn is left out of training, and all its spectra are shown to the model."""
    parts = split("epa_gases", "classification")
    caught = []
    for gas in np.unique(classes(parts.train)):
        model = trained(parts.train.take(np.flatnonzero(classes(parts.train) != gas)), Recipe(folds=3))
        for part in (parts.train, parts.test):
            caught += called(model, part)[1][classes(part) == gas].tolist()
    print(
        f"a held-out gas is called unknown in {sum(caught)} of {len(caught)} spectra: {np.mean(caught):.0%}"
    )


def _usual_peak_sparse(x: Floats, axis: Floats) -> Floats:
    rows = []
    for row in savgol_filter(x, 151, 3):
        row = row - asls(row, lam=1e8, p=0.01, max_iter=9, tol=0)[0]
        row = row / np.trapezoid(np.abs(row), axis)
        kept = np.flatnonzero(row > np.percentile(row, 65))
        nearest = interp1d(axis[kept], kept, "nearest", fill_value="extrapolate")(axis).astype(int)
        rows.append(np.where(np.abs(axis[nearest] - axis) <= 10, row[nearest], 0))
    return np.array(rows)


def peak_sparse() -> None:
    parts = split("epa_gases", "classification")
    recipe = read_recipe(MODELS / "peak-sparse.toml")
    model = trained(parts.train, recipe)
    likeliest, doubted = called(model, parts.test)
    right = likeliest == classes(parts.test)
    print(
        f"test rows: {right.sum()} of {len(right)} right, {(right & ~doubted).sum()} of them not called unknown"
    )

    # The table does not give every concentration, so the height of the peaks stands for it.
    def levels(spectra: Spectra) -> Floats:
        heights: Floats = np.quantile(spectra.values, 0.995, axis=1) - np.median(spectra.values, axis=1)
        return heights

    hits = []
    quick = with_options(recipe, {"folds": 2, "unpredictable": "keep"})
    for row, (gas, level) in enumerate(zip(classes(parts.test), levels(parts.test), strict=True)):
        twins = (classes(parts.train) == gas) & (np.abs(levels(parts.train) / level - 1) < 0.3)
        if ((classes(parts.train) == gas) & ~twins).any():
            other = trained(parts.train.take(np.flatnonzero(~twins)), quick) if twins.any() else model
            hits.append(called(other, parts.test)[0][row] == gas)
    print(f"with its whole concentration held out: {sum(hits)} of the {len(hits)} whose gas has another")

    steps = FunctionTransformer(_usual_peak_sparse, kw_args={"axis": parts.train.axis})
    usual = make_pipeline(steps, PCA(0.99), SVC()).fit(parts.train.values, classes(parts.train))
    one = parts.test.values[:1]
    ours, theirs = side_by_side(lambda: model.assess(one), lambda: usual.predict(one), number=5)
    print(f"one spectrum: {ours * 1e3:.1f} ms; SciPy, pybaselines and scikit-learn {theirs * 1e3:.1f} ms")


if __name__ == "__main__":
    warnings.filterwarnings(
        "ignore", "y_pred contains classes not in y_true"
    )  # "unknown" is meant to be wrong
    run_parts(default, unknown, peak_sparse)
