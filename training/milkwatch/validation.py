"""Errors on rows that neither the screening nor the search has seen."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from milkwatch.blend import Blend, predict, sharing_steps
from milkwatch.dataset import Dataset, Mask
from milkwatch.parallel import Progress, across_cores
from milkwatch.recipe import Recipe
from milkwatch.screening import Exclusion, without
from milkwatch_edge.axis import Floats
from milkwatch_edge.card import Errors
from milkwatch_edge.errors import InputError


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the recipe made of some rows, and its predictions [held rows, targets] for the others."""

    exclusions: list[Exclusion]
    blends: list[Blend]
    tried: list[list[tuple[str, float]]]
    predicted: Floats
    constants: Floats  # [2, targets]: the mean and the median of the references it was given


def attempts(
    recipe: Recipe, data: Dataset, splits: Sequence[Mask], progress: Progress | None = None
) -> list[Outcome]:
    """For each split: screen and search without its rows, then predict them. `data` is within the recipe's ranges."""
    if not data.targets:
        return [Outcome([], [], [], data.y[held], np.empty((2, 0))) for held in splits]
    data, everything = replace(data, seed=recipe.seed), list(range(len(data.targets)))
    shared = recipe.search.shares_work
    batches = [everything] if shared else [[target] for target in everything]
    screened = across_cores("Screening", _screen, [(recipe, data, held) for held in splits], True, progress)
    tasks = [(recipe, data, *pair, batch) for pair in zip(splits, screened, strict=True) for batch in batches]
    done = iter(across_cores("Searching and validating", _search, tasks, shared, progress))
    return [_joined([next(done) for _ in batches]) for _ in splits]


def _screen(recipe: Recipe, data: Dataset, held: Mask) -> list[Exclusion]:
    return recipe.screening.run(data.take(~held) if held.any() else data)


def _search(
    recipe: Recipe, data: Dataset, held: Mask, exclusions: list[Exclusion], targets: list[int]
) -> Outcome:
    train = without(data.take(~held) if held.any() else data, exclusions)[0].only(targets)
    try:
        found = recipe.search.run(train.averaged() if recipe.average_replicates else train)
    except np.linalg.LinAlgError as error:
        raise InputError(f"the search found no model that these spectra support ({error})") from None
    blends = [each.blend for each in found]
    if not recipe.search.shares_work:  # as they come from another process: an array's layout affects rounding
        blends = pickle.loads(pickle.dumps(blends))
    predicted = predict(blends, data.x[held]) if held.any() else np.empty((0, len(blends)))
    if not np.isfinite(predicted).all():
        raise InputError("the search found no model that gives finite predictions for held-out spectra")
    return Outcome(
        exclusions,
        blends,
        [each.tried for each in found],
        predicted,
        np.array([np.nanmean(train.y, axis=0), np.nanmedian(train.y, axis=0)]),
    )


def _joined(parts: list[Outcome]) -> Outcome:
    return Outcome(
        parts[0].exclusions,
        sharing_steps([blend for part in parts for blend in part.blends]),
        [tried for part in parts for tried in part.tried],
        np.hstack([part.predicted for part in parts]),
        np.hstack([part.constants for part in parts]),
    )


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
