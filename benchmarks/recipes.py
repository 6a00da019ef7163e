"""The published recipes beside their peers: `python -m benchmarks.recipes [aom] [blend] [bayesian] [table] [memory]`.

A fit is one search on the training rows, on one thread and without outer folds, as the peers have none.
"""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cohort import COHORT, DATA, geometric_mean, measured, recorded, references, rmse, split
from benchmarks.cost import train_command
from benchmarks.parts import run_parts
from benchmarks.peers import run_peer
from milkwatch import columns
from milkwatch.calibration.cross_validation import run_folds
from milkwatch.calibration.recipe import Recipe, read_recipe
from milkwatch.data.folds import with_duplicates_joined
from milkwatch.data.spectra import Spectra
from milkwatch.pipelines.blend import predict
from milkwatch.search import Stages
from milkwatch.train import dataset
from milkwatch_edge.arrays import Floats

MODELS = Path(__file__).parents[1] / "models"
RECIPES = ("default", "pls", "aom-pls", "aom-ridge", "aom-blend", "bayesian", "whey-svr", "fatty-acid")
EVERY_TARGET = [(name, target) for name, targets in COHORT.items() for target in targets]
SIZES = [("milk_nir", "fat"), ("soil", "carbon"), ("gasoline", "octane")]
WHEY = ("alpha_lactalbumin", "beta_lactoglobulin_a")


def fit(recipe: Recipe, train: Spectra, targets: Sequence[str], x: Floats) -> Floats:
    """The predictions for x of the model that `train` would export."""
    data = with_duplicates_joined(dataset(train, targets)[0])
    window = recipe.window(data)
    (outcome,) = run_folds(recipe, window.onto(data), [np.zeros(len(data), dtype=bool)])
    return predict(outcome.blends, window.apply(x))


def versus(recipe: Recipe, peer: str, timed: Iterable[tuple[str, str]]) -> None:
    """RMSEP wherever the peer's is recorded, and times where both are run now."""
    ratios = []
    timed = list(timed)
    for name, target in (pair for pair in EVERY_TARGET if (*pair, peer) in recorded() or pair in timed):
        train = measured(split(name).train, target)
        test = measured(split(name).test, target)
        y = columns.numbers(test, target)
        start = time.process_time()
        error = rmse(fit(recipe, train, [target], test.values)[:, 0] - y)
        seconds = time.process_time() - start
        line = f"{name + ' ' + target:32}RMSEP {error:.4f}, {seconds:.2f} CPU s"
        if (name, target, peer) in recorded():
            ratios.append(error / recorded()[name, target, peer])
        if (name, target) in timed:
            ((values, theirs),) = run_peer(
                DATA, peer, [(train.values, columns.numbers(train, target), test.values)]
            )
            line += f"; {peer} {rmse(values - y):.4f}, {theirs:.1f} CPU s: {theirs / seconds:.1f} times"
        print(line, flush=True)
    print(f"RMSEP over {peer}'s, {len(ratios)} targets: {geometric_mean(ratios):.3f}\n", flush=True)


def aom() -> None:
    versus(read_recipe(MODELS / "aom-pls.toml"), "aom_pls", SIZES)
    versus(read_recipe(MODELS / "aom-ridge.toml"), "aom_ridge", SIZES)


def blend() -> None:
    versus(read_recipe(MODELS / "aom-blend.toml"), "aom_blender", SIZES)


def bayesian() -> None:
    """Stage 1 alone, which is what the peer does."""
    recipe = read_recipe(MODELS / "bayesian.toml")
    assert isinstance(recipe.search, Stages)
    versus(recipe.model_copy(update={"search": Stages(stages=recipe.search.stages[:1])}), "spectoprep", SIZES)


def table() -> None:
    """Every recipe on both milk sets: RMSEP, or for milk_mir's faulty references the median absolute error."""
    targets = {"milk_nir": COHORT["milk_nir"], "milk_mir": (*COHORT["milk_mir"][:4], *WHEY)}
    print("| Recipe |", *(f"{name} {target} |" for name in targets for target in targets[name]))
    for file in RECIPES:
        cells = []
        for name, wanted in targets.items():
            recipe = read_recipe(MODELS / f"{file}.toml")
            parts = split(name)
            if name == "milk_nir":  # a recipe's water bands are in cm-1, and this axis is in nm
                recipe = recipe.model_copy(update={"exclude": ()})
            y = references(parts.test, wanted)
            errors = (fit(recipe, parts.train, wanted, parts.test.values) - y).T
            cells += [rmse(e) if name == "milk_nir" else np.nanmedian(np.abs(e)) for e in errors]
        print(f"| `{file}` |", *(f"{cell:.3f} |" for cell in cells), flush=True)


def memory() -> None:
    """The whole command, outer folds included."""
    with TemporaryDirectory() as folder:
        for file in RECIPES:
            options = "--recipe", MODELS / f"{file}.toml"
            cost = train_command(split("milk_nir").train, ["fat"], Path(folder, "milk.onnx"), *options)
            print(
                f"{file:12}{cost.seconds:5.0f} s {cost.cpu_seconds:5.0f} CPU s {cost.megabytes:5.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    run_parts(aom, blend, bayesian, table, memory)
