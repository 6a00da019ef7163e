"""Errors on rows that neither the screening nor the search has seen."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset
from milkwatch.monitor.guards import stand_in
from milkwatch.numerics.parallel import Progress, across_cores
from milkwatch.pipelines.blend import Blend, predict, sharing_steps
from milkwatch.screening import Exclusion, without
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Errors


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the recipe made of some rows, and its predictions [held rows, targets] for the others."""

    exclusions: list[Exclusion]
    blends: list[Blend]
    tried: list[list[tuple[str, float]]]
    predicted: Floats
    constants: Floats  # [2, targets]: the mean and the median of the references it was given

    def only(self, targets: list[int]) -> Outcome:
        blends, tried = [self.blends[j] for j in targets], [self.tried[j] for j in targets]
        return Outcome(self.exclusions, blends, tried, self.predicted[:, targets], self.constants[:, targets])


@dataclass(frozen=True, eq=False)
class Validation:
    """The recipe's `final` outcome on all of `data`, and its `trials` without each of `splits`."""

    data: Dataset
    splits: list[Mask]
    final: Outcome
    trials: list[Outcome]

    @classmethod
    def of(cls, recipe: Recipe, data: Dataset, splits: list[Mask], progress: Progress | None) -> Self:
        final, *trials = attempts(recipe, data, [np.zeros(len(data), dtype=bool), *splits], progress)
        return cls(data, splits, final, trials)

    def only(self, targets: list[int]) -> Validation:
        trials = [trial.only(targets) for trial in self.trials]
        return Validation(self.data.only(targets), self.splits, self.final.only(targets), trials)

    @cached_property
    def _screened(self) -> tuple[Dataset, Mask]:
        return without(self.data, self.final.exclusions)

    @property
    def clean(self) -> Dataset:
        """What the final screening left."""
        return self._screened[0]

    @property
    def sound(self) -> Mask:
        """The rows that are in `clean`."""
        return self._screened[1]

    @property
    def clean_splits(self) -> list[Mask]:
        return [held[self.sound] for held in self.splits if held[self.sound].any()]

    @property
    def predicted(self) -> Floats:
        """[rows, targets], each from the trial that never saw the row."""
        return self._gathered(lambda _, trial: trial.predicted)

    @property
    def constants(self) -> Floats:
        """[rows, 2, targets]: the mean and the median without each row's fold."""
        return self._gathered(lambda _, trial: trial.constants, 2)

    def departures(self) -> Floats:
        """`predicted`, less the predictions of linear stand-ins that never saw the row either."""

        def departure(held: Mask, trial: Outcome) -> Floats:
            line, _ = stand_in(trial.blends, without(self.data.take(~held), trial.exclusions)[0])
            differences: Floats = trial.predicted - line(self.data.x[held])
            return differences

        return self._gathered(departure)

    def _gathered(self, measure: Callable[[Mask, Outcome], Floats], *shape: int) -> Floats:
        rows = np.empty((len(self.data), *shape, len(self.data.targets)))
        for held, trial in zip(self.splits, self.trials, strict=True):
            rows[held] = measure(held, trial)
        return rows


def attempts(
    recipe: Recipe, data: Dataset, splits: Sequence[Mask], progress: Progress | None = None
) -> list[Outcome]:
    """For each split: screen and search without its rows, then predict them. `data` is within the recipe's ranges."""
    if not data.targets:
        return [Outcome([], [], [], data.y[held], np.empty((2, 0))) for held in splits]
    data, everything = replace(data, seed=recipe.seed), list(range(len(data.targets)))
    shared = recipe.search.shares_work
    batches = [everything] if shared else [[target] for target in everything]
    screened = across_cores(
        "Screening, training set", _screen, [(recipe, data, held) for held in splits], True, progress
    )
    tasks = [(recipe, data, *pair, batch) for pair in zip(splits, screened, strict=True) for batch in batches]
    done = iter(across_cores("Searching and validating, search", _search, tasks, shared, progress))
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
