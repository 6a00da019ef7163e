"""Nested cross-validation: errors on rows that neither the screening nor the search has seen."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np

from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset
from milkwatch.data.disturbances import with_shifts
from milkwatch.monitor.guards import linear_surrogate
from milkwatch.numerics.parallel import Progress, across_cores
from milkwatch.pipelines.blend import Blend, predict, with_shared_steps
from milkwatch.screening import Exclusion, kept_rows, without
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Errors


@dataclass(frozen=True, eq=False)
class FoldResult:
    """A recipe's screening and search of the training rows, and its predictions [held rows, targets]."""

    exclusions: list[Exclusion]
    blends: list[Blend]
    tried: list[list[tuple[str, float]]]
    predicted: Floats

    def only(self, targets: list[int]) -> FoldResult:
        blends = [self.blends[j] for j in targets]
        tried = [self.tried[j] for j in targets]
        return FoldResult(self.exclusions, blends, tried, self.predicted[:, targets])


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """A recipe's `final` result on all of `data`, and its result in the `folds` that hold out each of `splits`."""

    data: Dataset
    splits: list[Mask]
    final: FoldResult
    folds: list[FoldResult]

    @classmethod
    def of(cls, recipe: Recipe, data: Dataset, splits: list[Mask], progress: Progress | None) -> Self:
        final, *folds = run_folds(recipe, data, [np.zeros(len(data), dtype=bool), *splits], progress)
        return cls(data, splits, final, folds)

    def only(self, targets: list[int]) -> CrossValidation:
        folds = [fold.only(targets) for fold in self.folds]
        return CrossValidation(self.data.only(targets), self.splits, self.final.only(targets), folds)

    @cached_property
    def clean(self) -> Dataset:
        """The data after the final screening."""
        return without(self.data, self.final.exclusions)

    @cached_property
    def kept(self) -> Mask:
        """[rows]: those of `data` that are in `clean`."""
        return kept_rows(self.data, self.final.exclusions)

    @property
    def clean_splits(self) -> list[Mask]:
        return [held[self.kept] for held in self.splits if held[self.kept].any()]

    @property
    def predicted(self) -> Floats:
        """[rows, targets], each from the fold that held the row out."""
        return by_row(self.data, self.splits, (fold.predicted for fold in self.folds))

    def baseline(self, average: Callable[..., Floats]) -> Floats:
        """[rows, targets]: the `average` of the training references, in the fold that held each row out."""
        averages = (
            average(_training_set(self.data, held, fold.exclusions).y, axis=0)
            for held, fold in zip(self.splits, self.folds, strict=True)
        )
        return by_row(self.data, self.splits, averages)

    def departures(self) -> Floats:
        """[rows, targets]: `predicted`, minus the predictions of linear surrogates fitted in the same folds."""
        departures = self.predicted
        for held, fold in zip(self.splits, self.folds, strict=True):
            surrogate, _ = linear_surrogate(fold.blends, _training_set(self.data, held, fold.exclusions))
            departures[held] -= surrogate(self.data.x[held])
        return departures


def by_row(data: Dataset, splits: list[Mask], values: Iterable[Floats]) -> Floats:
    """Each split's values for its held rows, as one table [rows, targets]."""
    table = np.empty(data.y.shape)
    for held, part in zip(splits, values, strict=True):
        table[held] = part
    return table


def run_folds(
    recipe: Recipe, data: Dataset, splits: Sequence[Mask], progress: Progress | None = None
) -> list[FoldResult]:
    """For each split: screen and search without its rows, then predict them. `data` is within the recipe's ranges."""
    if not data.targets:
        return [FoldResult(exclusions=[], blends=[], tried=[], predicted=data.y[held]) for held in splits]
    data = replace(data, seed=recipe.seed)
    screenings = [(recipe, data, held) for held in splits]
    screened = across_cores("Screening, training set", _screen, screenings, threads=True, progress=progress)
    shared = recipe.search.shares_work
    targets = list(range(len(data.targets)))
    batches = [targets] if shared else [[target] for target in targets]
    tasks = [(recipe, data, *pair, batch) for pair in zip(splits, screened, strict=True) for batch in batches]
    done = across_cores("Searching and validating, search", _search, tasks, threads=shared, progress=progress)
    return [_joined(parts) for parts in batched(done, len(batches), strict=True)]


def _training_set(data: Dataset, held: Mask, exclusions: list[Exclusion]) -> Dataset:
    return without(data.take(~held) if held.any() else data, exclusions)


def _screen(recipe: Recipe, data: Dataset, held: Mask) -> list[Exclusion]:
    return recipe.screening.run(data.take(~held) if held.any() else data)


def _search(
    recipe: Recipe, data: Dataset, held: Mask, exclusions: list[Exclusion], targets: list[int]
) -> FoldResult:
    train = _training_set(data, held, exclusions).only(targets)
    try:
        train = train.averaged() if recipe.average_replicates else train
        found = recipe.search.run(with_shifts(train, recipe.shift_size(data.axis)))
    except np.linalg.LinAlgError as error:
        raise InputError(f"the search found no model that these spectra support ({error})") from None
    blends = [each.blend for each in found]
    if not recipe.search.shares_work:
        # Pickling can change an array's layout, and so its rounding. One process must give the same bytes as many.
        blends = pickle.loads(pickle.dumps(blends))
    predicted = predict(blends, data.x[held]) if held.any() else np.empty((0, len(blends)))
    if not np.isfinite(predicted).all():
        raise InputError("the search found no model that gives finite predictions for held-out spectra")
    return FoldResult(exclusions, blends, [each.tried for each in found], predicted)


def _joined(parts: Sequence[FoldResult]) -> FoldResult:
    """One fold's results for separate targets, as one."""
    blends = with_shared_steps([blend for part in parts for blend in part.blends])
    tried = [tried for part in parts for tried in part.tried]
    return FoldResult(parts[0].exclusions, blends, tried, np.hstack([part.predicted for part in parts]))


def errors(predicted: Floats, reference: Floats) -> Errors:
    """The error statistics of predictions [n], over the rows that have a reference."""
    known = ~np.isnan(reference)
    e = predicted[known] - reference[known]
    return Errors(
        rows=len(e),
        rmse=max(np.sqrt(np.mean(e**2)), 1e-300),
        bias=e.mean(),
        median_absolute=np.median(np.abs(e)),
        r2=1 - np.mean(e**2) / (reference[known].var() or 1),
    )
