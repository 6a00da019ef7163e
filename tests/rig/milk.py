"""Small sets of simulated milk, and a recipe that fits them at once."""

from dataclasses import replace

import numpy as np

from milkwatch.calibration.recipe import Recipe
from milkwatch.simulate import simulate_milk
from milkwatch.train import dataset

CHANNELS = slice(None, None, 8)
QUICK = Recipe(folds=3, search={"name": "fixed", "pipelines": [{"regressor": "ridge"}]})


def table(samples, replicates=1, seed=0):
    """Spectra with no `time` column, so that folds go by sample."""
    milk = simulate_milk(samples, replicates=replicates, seed=seed)
    columns = {name: cells for name, cells in milk.columns.items() if name != "time"}
    return replace(milk, axis=milk.axis[CHANNELS], values=milk.values[:, CHANNELS].copy(), columns=columns)


def milk(samples, replicates=1, seed=0):
    """A Dataset of fat and protein."""
    return dataset(table(samples, replicates, seed), ["fat", "protein"])[0]


def shuffled(values):
    return np.random.default_rng(0).permutation(values)
