"""Errors on rows that neither the screening nor the search has seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from milkwatch.blend import Blend, predict
from milkwatch.dataset import Dataset, Mask
from milkwatch.recipe import Recipe
from milkwatch.screening import Exclusion, without
from milkwatch_edge.axis import Floats
from milkwatch_edge.card import Errors
from milkwatch_edge.errors import InputError

Progress = Callable[[str, int, int], None]  # stage, done, total


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the recipe made of some rows, and its predictions [held rows, targets] for the others."""

    exclusions: list[Exclusion]
    blends: list[Blend]
    predicted: Floats
    constants: Floats  # [2, targets]: the mean and the median of the references it was given


def attempt(recipe: Recipe, data: Dataset, held: Mask) -> Outcome:
    """Screen and search without the rows `held`, then predict them."""
    train = data.take(~held) if held.any() else data
    exclusions = recipe.screening.run(train)
    train, _ = without(train, exclusions)
    try:
        blends = recipe.search.run(train)
    except np.linalg.LinAlgError as error:
        raise InputError(f"the search found no model that these spectra support ({error})") from None
    predicted = predict(blends, data.x[held]) if held.any() else np.empty((0, len(blends)))
    if not np.isfinite(predicted).all():
        raise InputError("the search found no model that gives finite predictions for held-out spectra")
    return Outcome(
        exclusions, blends, predicted, np.array([np.nanmean(train.y, axis=0), np.nanmedian(train.y, axis=0)])
    )


def attempts(
    recipe: Recipe, data: Dataset, splits: Sequence[Mask], progress: Progress | None
) -> list[Outcome]:
    """One attempt for each split, across the cores."""
    outcomes: list[Outcome] = []
    running = Parallel(n_jobs=-1, prefer="threads", return_as="generator")(
        delayed(attempt)(recipe, data, held) for held in splits
    )
    for _ in splits:
        if progress:
            progress("Searching and validating", len(outcomes), len(splits))
        outcomes.append(next(running))
    return outcomes


def errors(predicted: Floats, reference: Floats) -> Errors:
    """The figures for the rows [n] that have a reference."""
    known = ~np.isnan(reference)
    e = predicted[known] - reference[known]
    return Errors(
        rows=len(e),
        rmse=max(np.sqrt(np.mean(e**2)), 1e-300),
        bias=e.mean(),
        median_absolute=np.median(np.abs(e)),
        r2=1 - np.mean(e**2) / (reference[known].var() or 1),
    )
