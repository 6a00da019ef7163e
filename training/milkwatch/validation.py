"""Errors on rows that neither the screening nor the search has seen."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from milkwatch.blend import Blend, predict, sharing_steps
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


def attempts(
    recipe: Recipe, data: Dataset, splits: Sequence[Mask], progress: Progress | None = None
) -> list[Outcome]:
    """For each split: screen and search without its rows, then predict them. `data` is within the recipe's ranges."""
    data, everything = replace(data, seed=recipe.seed), list(range(len(data.targets)))
    shared = recipe.search.shares_work
    batches = [everything] if shared else [[target] for target in everything]
    screened = _across_cores("Screening", _screen, [(recipe, data, held) for held in splits], True, progress)
    tasks = [(recipe, data, *pair, batch) for pair in zip(splits, screened, strict=True) for batch in batches]
    done = iter(_across_cores("Searching and validating", _search, tasks, shared, progress))
    return [_joined([next(done) for _ in batches]) for _ in splits]


def _across_cores(
    stage: str,
    work: Callable[..., Any],
    tasks: Sequence[Iterable[Any]],
    threads: bool,
    progress: Progress | None,
) -> list[Any]:
    """Under `joblib.parallel_config`, such as that of a Dask cluster, the tasks go to its backend."""
    results: list[Any] = []
    with threadpool_limits(1):
        pool = Parallel(
            -1 if len(tasks) > 1 else 1, prefer="threads" if threads else "processes", return_as="generator"
        )
        running = pool(delayed(_on_one_thread)(work, *task) for task in tasks)
        for _ in tasks:
            if progress:
                progress(stage, len(results), len(tasks))
            results.append(next(running))
    return results


def _on_one_thread(work: Callable[..., Any], *arguments: Any) -> Any:
    """BLAS rounds differently on each number of threads. The limit stays, as a worker's other tasks need it too."""
    threadpool_limits(1)
    return work(*arguments)


def _screen(recipe: Recipe, data: Dataset, held: Mask) -> list[Exclusion]:
    return recipe.screening.run(data.take(~held) if held.any() else data)


def _search(
    recipe: Recipe, data: Dataset, held: Mask, exclusions: list[Exclusion], targets: list[int]
) -> Outcome:
    train = without(data.take(~held) if held.any() else data, exclusions)[0].only(targets)
    try:
        blends = recipe.search.run(train.averaged() if recipe.average_replicates else train)
    except np.linalg.LinAlgError as error:
        raise InputError(f"the search found no model that these spectra support ({error})") from None
    if not recipe.search.shares_work:  # as they come from another process: an array's layout affects rounding
        blends = pickle.loads(pickle.dumps(blends))
    predicted = predict(blends, data.x[held]) if held.any() else np.empty((0, len(blends)))
    if not np.isfinite(predicted).all():
        raise InputError("the search found no model that gives finite predictions for held-out spectra")
    return Outcome(
        exclusions, blends, predicted, np.array([np.nanmean(train.y, axis=0), np.nanmedian(train.y, axis=0)])
    )


def _joined(parts: list[Outcome]) -> Outcome:
    return Outcome(
        parts[0].exclusions,
        sharing_steps([blend for part in parts for blend in part.blends]),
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
