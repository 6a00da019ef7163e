"""Checks that refuse data too poor to validate on, and models that are no better than a guess."""

from collections.abc import Sequence

import numpy as np

from milkwatch.calibration.cross_validation import CrossValidation
from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset
from milkwatch_edge.arrays import Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Classes
from milkwatch_edge.model.verdict import LARGEST

FEWEST_SAMPLES = 10
# The other columns of `predict`, and the other fields of the daemon's flat messages.
RESERVED_NAMES = (
    "sample",
    "t2",
    "t2_limit",
    "q",
    "q_limit",
    "quality",
    "reasons",
    "bands",
    "detail",
    "time",
    "expires",
    "heartbeat",
)
LEAST_GAIN = 3.84  # n log(the mean's squared error / the model's) must pass chi-squared at 95%


def check_names(targets: tuple[str, ...]) -> None:
    """Refuse a target whose name cannot be a field of the results."""
    own = [name + suffix for name in targets for suffix in ("", "_low", "_high", "_probability")]
    for name in targets:
        if name in RESERVED_NAMES or own.count(name) > 1:
            raise InputError(
                f"a target cannot be called {name!r}: results already have such a field; rename it"
            )
        if not 0 < len(name) <= 100:
            raise InputError(f"the target {name[:40]!r} needs a name of 1 to 100 characters")


def check_data(data: Dataset, splits: Sequence[Mask] = ()) -> None:
    """Refuse a target with too few samples or no variation, and `splits` that leave too little to train on."""
    for name, y, samples in zip(data.targets, data.y.T, data.sample_counts(), strict=True):
        known = ~np.isnan(y)
        if samples < FEWEST_SAMPLES:
            raise InputError(
                f"{name!r} has {samples} distinct samples with a reference and a usable spectrum "
                "(replicates and identical spectra count once); "
                f"a calibration needs at least {FEWEST_SAMPLES}, and 50 or more to be useful"
            )
        if np.abs(y[known]).max() >= LARGEST:
            raise InputError(f"{name!r} has a value beyond {LARGEST:g}; leave a missing reference blank")
        if np.ptp(y[known]) == 0:
            raise InputError(
                f"{name!r} is {y[known][0]:g} in every row; calibrate on samples in which it varies"
            )
        for held in splits:
            if len(np.unique(data.samples[known & ~held])) < FEWEST_SAMPLES // 2:
                raise InputError(f"nearly all references of {name!r} are in one group; use smaller groups")
    if splits and (groups := len(np.unique(data.groups))) < 3:
        raise InputError(f"validation needs at least 3 groups, and the rows form {groups}")


def check_identifiable(classes: Classes, recipe: Recipe) -> None:
    """Refuse a classifier whose balanced accuracy is not above that of guessing, by a one-sided test at 95%."""
    guess = 1 / len(classes.labels)
    sizes = np.sum(classes.confusion, axis=1).clip(1)
    chance = guess + 1.645 * guess * np.sqrt(guess * (1 - guess) * np.sum(1 / sizes))
    if classes.balanced_accuracy <= chance and recipe.unpredictable != "keep":
        raise InputError(
            f"on held-out samples, the spectra tell the classes of {classes.name!r} apart no better than guessing; "
            "check that the labels and the spectra belong to the same samples"
        )


def predictable_targets(outer: CrossValidation, recipe: Recipe) -> list[int]:
    """The indices of the targets to keep: those predicted better than by their mean, unless the recipe keeps all.

    A weak model must also beat the median in absolute error: a skewed target's few huge values can lower the
    squared error of a model that is worse than a constant for nearly every sample.
    """
    data = outer.clean
    errors = outer.predicted[outer.kept] - data.y
    mean_errors, median_errors = (outer.baseline(f)[outer.kept] - data.y for f in (np.nanmean, np.nanmedian))
    model, mean = (np.nansum(each**2, axis=0) + 1e-300 for each in (errors, mean_errors))
    beats_median = np.nansum(np.abs(errors) - np.abs(median_errors), axis=0) < 0
    useful = (data.sample_counts() * np.log(mean / model) >= LEAST_GAIN) & (beats_median | (model < mean / 2))
    if useful.all() or recipe.unpredictable == "keep":
        return list(range(len(useful)))
    if recipe.unpredictable == "drop" and useful.any():
        return np.flatnonzero(useful).tolist()
    named = ", ".join(repr(data.targets[j]) for j in np.flatnonzero(~useful))
    advice = ", or go on without it by --drop-unpredictable" if useful.any() else ""
    raise InputError(
        f"on held-out samples, the spectra predict {named} no better than a constant such as the mean does; "
        f"check that references and spectra belong to the same samples{advice}"
    )
