"""Cross-validation of pipelines, with every step fitted inside each split."""

from dataclasses import dataclass

import numpy as np

from milkwatch.dataset import Dataset, Mask
from milkwatch.regressors import Regressor
from milkwatch.views import Chain, Views, describe
from milkwatch_edge.axis import Floats
from milkwatch_edge.errors import InputError

REMEMBERED_SPLITS = 10  # with more, keeping each one's fitted steps would take too much memory


@dataclass(frozen=True, eq=False)
class Trial:
    """A pipeline at its regressor's best setting. `residuals` are those of the held rows, split after split.

    A trial that failed, or was given up after some splits, has none, and its `error` is infinite or an estimate.
    """

    steps: Chain
    regressor: Regressor
    error: float
    residuals: Floats | None = None


class Scorer:
    """Scores pipelines for one target with no blank. It gives up on one that is `give_up` times worse than the best."""

    def __init__(self, data: Dataset, splits: list[Mask], give_up: float | None = None) -> None:
        self._data, self._splits, self._give_up = data, splits, give_up or np.inf
        self._whole, self._views = Views(data), dict[int, Views]()
        self._trials: dict[str, Trial] = {}
        self._best = np.full(len(splits), np.inf)  # the best trial's squared error up to each split
        self._rows = sum(int(held.sum()) for held in splits)
        self.failure = ""

    @property
    def trials(self) -> list[Trial]:
        """Those that ran to the end, best first."""
        return sorted((t for t in self._trials.values() if t.residuals is not None), key=lambda t: t.error)

    @property
    def hopeless(self) -> float:
        """The error past which a pipeline is not worth more work."""
        return float(self._give_up * np.sqrt(self._best[-1] / self._rows))

    def __call__(self, steps: Chain, regressor: Regressor) -> float:
        """The pipeline's root mean squared error."""
        key = f"{[part.spec() for part in (*steps, regressor)]}"
        if key not in self._trials:
            try:
                with np.errstate(all="ignore"):
                    self._trials[key] = self._trial(steps, regressor)
            except (InputError, np.linalg.LinAlgError) as error:
                self.failure = self.failure or f"{describe(steps)} > {regressor}: {error}"
                self._trials[key] = Trial(steps, regressor, np.inf)
        return self._trials[key].error

    def residuals(self, split: int, steps: Chain, regressor: Regressor) -> Floats:
        """Predicted minus reference, [held rows, settings]."""
        held = self._splits[split]
        views = self._views.get(split) or Views(self._data, held, self._whole)
        if len(self._splits) <= REMEMBERED_SPLITS:
            self._views[split] = views
        data = views(steps).data
        if not np.isfinite(data.x).all():
            raise InputError("its steps give values that are not finite")
        residuals: Floats = regressor.path(data.take(~held), data.x[held])[:, 0] - data.y[held]
        return residuals

    def _trial(self, steps: Chain, regressor: Regressor) -> Trial:
        residuals, squares = [], []
        for split, best in enumerate(self._best):
            residuals.append(self.residuals(split, steps, regressor))
            squares.append(np.nan_to_num((residuals[-1] ** 2).sum(axis=0), nan=np.inf, posinf=np.inf))
            totals = np.sum(squares, axis=0)
            if not np.isfinite(totals.min()):
                raise InputError("its predictions are not finite")
            if totals.min() > self._give_up**2 * best:
                return Trial(
                    steps, regressor, float(np.sqrt(totals.min() / best * self._best[-1] / self._rows))
                )
        setting = int(totals.argmin())
        if totals[setting] < self._best[-1]:
            self._best = np.cumsum(squares, axis=0)[:, setting]
        error = float(np.sqrt(totals[setting] / self._rows))
        return Trial(steps, regressor.settings()[setting], error, np.vstack(residuals)[:, setting].copy())
