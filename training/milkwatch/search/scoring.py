"""Cross-validation of pipelines, with every step fitted inside each split."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.pipelines.views import Chain, Views, describe
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.errors import InputError

MOST_CACHED_SPLITS = 10  # with more, keeping each one's fitted steps would take too much memory
Estimator = Any  # a Regressor or a Classifier: a part with `settings` and `path`


@dataclass(frozen=True, eq=False)
class Trial:
    """A pipeline at its model's best setting. `residuals` are those of the held rows, split after split.

    A trial that failed, or was given up after some splits, has none, and its `error` is infinite or an estimate.
    """

    steps: Chain
    model: Estimator
    error: float
    residuals: Floats | None = None

    def __str__(self) -> str:
        return f"{describe(self.steps)} > {self.model}"


class Scorer:
    """Cross-validates pipelines on references with no blank. It stops one `give_up` times worse than the best."""

    def __init__(self, data: Dataset, splits: list[Mask], give_up: float | None = None) -> None:
        self.give_up = give_up or np.inf
        self._data = data
        self._splits = splits
        self._whole = Views(data)
        self._views: dict[int, Views] = {}
        self._trials: dict[str, Trial] = {}
        self._best = np.full(len(splits), np.inf)  # the best trial's squared error up to each split
        self._rows = sum(int(held.sum()) for held in splits)
        self._failure = ""

    def finished(self) -> list[Trial]:
        """The trials that ran to the end, best first."""
        if not (trials := [trial for trial in self._trials.values() if trial.residuals is not None]):
            raise InputError(
                f"every pipeline failed for {self._data.targets[0]!r}; the first was {self._failure}"
            )
        return sorted(trials, key=lambda trial: trial.error)

    def history(self) -> list[tuple[str, float]]:
        """Each pipeline that did not fail and its error, in the order tried."""
        return [(str(trial), trial.error) for trial in self._trials.values() if trial.error < np.inf]

    @property
    def give_up_error(self) -> float:
        """The error past which a pipeline is not worth more work."""
        return float(self.give_up * np.sqrt(self._best[-1] / self._rows))

    def __call__(self, steps: Chain, model: Estimator) -> float:
        """The pipeline's root mean squared error."""
        key = f"{[part.spec() for part in (*steps, model)]}"
        if key not in self._trials:
            try:
                with np.errstate(all="ignore"):
                    self._trials[key] = self._trial(steps, model)
            except (InputError, np.linalg.LinAlgError) as error:
                self._failure = self._failure or f"{describe(steps)} > {model}: {error}"
                self._trials[key] = Trial(steps, model, np.inf)
        return self._trials[key].error

    def residuals(self, split: int, steps: Chain, model: Estimator) -> Floats:
        """Predicted minus reference, [held rows x targets, settings]."""
        held = self._splits[split]
        views = self._views.get(split) or Views(self._data, held, self._whole)
        if len(self._splits) <= MOST_CACHED_SPLITS:
            self._views[split] = views
        data = views(steps).data
        if not np.isfinite(data.x).all():
            raise InputError("its steps give values that are not finite")
        residuals: Floats = model.path(data.take(~held), data.x[held]) - data.y[held, :, None]
        return residuals.reshape(-1, residuals.shape[2])

    def _trial(self, steps: Chain, model: Estimator) -> Trial:
        residuals = []
        squares = []
        for split, best in enumerate(self._best):
            residuals.append(self.residuals(split, steps, model))
            squares.append(np.nan_to_num((residuals[-1] ** 2).sum(axis=0), nan=np.inf, posinf=np.inf))
            totals = np.sum(squares, axis=0)
            if not np.isfinite(totals.min()):
                raise InputError("its predictions are not finite")
            if totals.min() > self.give_up**2 * best:
                # The estimate assumes that it would stay as far behind the best trial as it is now.
                return Trial(steps, model, float(np.sqrt(totals.min() / best * self._best[-1] / self._rows)))
        setting = int(totals.argmin())
        if totals[setting] < self._best[-1]:
            self._best = np.cumsum(squares, axis=0)[:, setting]
        error = float(np.sqrt(totals[setting] / self._rows))
        return Trial(steps, model.settings()[setting], error, np.vstack(residuals)[:, setting].copy())
