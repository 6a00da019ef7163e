"""The default calibration: `python -m benchmarks.calibration [accuracy] [subsets] [speed] [scale]`, or all four."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from joblib import Parallel, delayed
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.cohort import COHORT, DATA, geometric_mean, measured, recorded, references, rmse, split
from benchmarks.cost import side_by_side, train_command
from benchmarks.parts import run_parts
from benchmarks.peers import run_peer
from benchmarks.recipes import fit
from milkwatch import columns
from milkwatch.calibration.recipe import Recipe
from milkwatch.data.spectra import Spectra
from milkwatch.simulate import TARGETS, simulate_milk
from milkwatch.train import train
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.runner import Model

PEERS = ("pls", "aom_blender", "spectoprep")
SUBSETS, SUBSET_SAMPLES = 10, 40


def flagged(model: Model, x: Floats) -> Floats:
    reasons = [set(verdict.reasons) for verdict in model.assess(x)]
    return np.array([bool(each & {"t2", "q", "implausible"}) for each in reasons], dtype=float)


def faults(x: Floats) -> dict[str, Floats]:
    rng, level, spiked = np.random.default_rng(0), abs(x.mean()), x.copy()
    spiked[np.arange(len(x)), rng.integers(x.shape[1], size=len(x))] += level / 4
    return {
        "shift": np.column_stack([x[:, 0], x[:, :-1]]),
        "spike": spiked,
        "noise": x + rng.normal(0, level / 100, x.shape),
        "half signal": x / 2,
    }


def accuracy() -> None:
    """Train on each set's training rows with no options, and score the model file on its test rows."""
    ratios: dict[str, list[float]] = {peer: [] for peer in PEERS}
    covered, alarms = {}, {}
    print(f"{'':32}{'RMSEP':>8}{'/ pls':>8}{'median':>8}{'/ best':>8}{'covered':>8}")
    for name, targets in COHORT.items():
        parts = split(name)
        model = Model(train(parts.train, targets, name=name)[0])
        outputs = model.run(parts.test.values)
        y = references(parts.test, targets)
        inside = np.where(np.isnan(y), np.nan, (outputs["low"] <= y) & (y <= outputs["high"]))
        covered[name], alarms[name] = inside.ravel(), flagged(model, parts.test.values)
        for target, errors, hits in zip(targets, (outputs["values"] - y).T, inside.T, strict=True):
            for peer in PEERS:
                if (name, target, peer) in recorded():
                    ratios[peer].append(rmse(errors) / recorded()[name, target, peer])
            median = np.nanmedian(np.abs(errors))
            best = min(
                value for key, value in recorded("median_abs_error").items() if key[:2] == (name, target)
            )
            print(
                f"{name + ' ' + target:32}{rmse(errors):8.4f}{ratios['pls'][-1]:8.2f}"
                f"{median:8.4f}{median / best:8.2f}{np.nanmean(hits):8.1%}"
            )
        print(f"  flagged: good {alarms[name].mean():.1%}", end="")
        print(
            *(f", {fault} {flagged(model, x).mean():.1%}" for fault, x in faults(parts.test.values).items()),
            sep="",
        )
    for peer, values in ratios.items():
        print(
            f"RMSEP over {peer}'s, {len(values)} targets: {geometric_mean(values):.3f}, worst {max(values):.2f}"
        )
    drawn = [name for name in COHORT if name != "milk_nir"]
    print(
        f"Pooled without milk_nir: covered {np.nanmean(np.concatenate([covered[name] for name in drawn])):.1%}",
        end="",
    )
    print(f", flagged {np.concatenate([alarms[name] for name in drawn]).mean():.1%}")
    good = alarms["milk_nir"] == 0
    shares = np.nanmean(covered["milk_nir"].reshape(len(good), -1)[good], axis=0)
    print(
        f"Later weeks of milk_nir: {good.mean():.1%} pass; of those, covered",
        *(f"{each:.1%}" for each in shares),
    )


def _subset(spectra: Spectra, seed: int) -> Spectra:
    return spectra.take(np.sort(np.random.default_rng(seed).permutation(len(spectra))[:SUBSET_SAMPLES]))


def subsets() -> None:
    """Random subsets of the training rows, against cross-validated PLS on the same rows."""
    ratios = []
    for name, targets in COHORT.items():
        for target in targets:
            whole, test = (measured(part, target) for part in (split(name).train, split(name).test))
            small = [_subset(whole, seed) for seed in range(SUBSETS if len(whole) > SUBSET_SAMPLES else 1)]
            ours = Parallel(-1)(delayed(fit)(Recipe(), part, [target], test.values) for part in small)
            theirs = run_peer(
                DATA, "pls", [(s.values, columns.numbers(s, target), test.values) for s in small]
            )
            y = columns.numbers(test, target)
            ratios.append(
                np.mean([rmse(a[:, 0] - y) / rmse(b - y) for a, (b, _) in zip(ours, theirs, strict=True)])
            )
            print(f"{name + ' ' + target:32}{ratios[-1]:8.2f}")
    print(
        f"RMSEP over pls's on {SUBSET_SAMPLES} samples: {geometric_mean(ratios):.3f}, worst {max(ratios):.2f}"
    )


def speed() -> None:
    parts, targets = split("milk_nir"), COHORT["milk_nir"]
    ours, theirs = [], 0.0
    with TemporaryDirectory() as folder:
        path = Path(folder, "milk.onnx")
        for target in targets:
            ours.append(train_command(parts.train, targets, path))
            task = parts.train.values, columns.numbers(parts.train, target), parts.test.values
            theirs += run_peer(DATA, "aom_blender", [task])[0][1]
        cpu, wall = np.median([(cost.cpu_seconds, cost.seconds) for cost in ours], axis=0)
        print(
            f"train on milk_nir: {cpu:.1f} CPU s ({wall:.1f} s), aom_blender {theirs:.0f}: {theirs / cpu:.1f} times"
        )

        milk = simulate_milk(150)
        train_command(milk, TARGETS, path)
        model, one = Model.load(path), milk.values[:1]
        usual = make_pipeline(
            FunctionTransformer(lambda x: (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)),
            FunctionTransformer(lambda x: savgol_filter(x, 11, 2, deriv=1)),
            PLSRegression(10, scale=False),
        ).fit(milk.values, references(milk, TARGETS))
        graph, verdict, peer = side_by_side(
            lambda: model.run(one), lambda: model.assess(one), lambda: usual.predict(one)
        )
        print(
            f"simulated model: {path.stat().st_size / 1e6:.1f} MB, {graph * 1e6:.0f} us a spectrum, "
            f"{verdict * 1e6:.0f} with its verdict; scikit-learn {peer * 1e6:.0f}: {peer / verdict:.1f} times"
        )


def finer(spectra: Spectra, channels: int) -> Spectra:
    axis = np.linspace(spectra.axis.min(), spectra.axis.max(), channels)
    order = np.argsort(spectra.axis)
    values = np.array([np.interp(axis, spectra.axis[order], row[order]) for row in spectra.values])
    return replace(spectra, axis=axis, values=values + np.random.default_rng(0).normal(0, 2e-4, values.shape))


def scale() -> None:
    sets = [simulate_milk(rows, replicates=1) for rows in (1000, 10_000, 200)]
    with TemporaryDirectory() as folder:
        for spectra in (*sets[:2], finer(sets[2], 14_416)):
            cost = train_command(spectra, TARGETS, model := Path(folder, "milk.onnx"))
            print(
                f"simulated {spectra.values.shape}: {cost.seconds:.0f} s, {cost.cpu_seconds:.0f} CPU s, "
                f"{cost.megabytes:.0f} MB; model {model.stat().st_size / 1e6:.1f} MB"
            )


if __name__ == "__main__":
    run_parts(accuracy, subsets, speed, scale)
