"""The classical search: every combination of steps with every regressor, scored by cross-validation."""

from itertools import product
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from milkwatch.blend import Blend, Member
from milkwatch.dataset import Dataset
from milkwatch.folds import folds
from milkwatch.regressors import PLS, Ridge
from milkwatch.search.base import RegressorSpec, Search, StepSpec
from milkwatch.views import Views, through


class Grid(Search):
    """`stages` are applied in order. Each lists alternatives, and each alternative is a chain, perhaps empty."""

    name: Literal["grid"] = "grid"
    stages: tuple[Annotated[tuple[tuple[StepSpec, ...], ...], Field(min_length=1)], ...] = ()
    regressors: tuple[RegressorSpec, ...] = Field(default=(PLS(), Ridge()), min_length=1)
    folds: int = Field(default=5, ge=2)

    def run(self, data: Dataset) -> list[Blend]:
        chains = [sum(choice, ()) for choice in product(*self.stages)]
        settings = [setting for regressor in self.regressors for setting in regressor.settings()]
        squares = np.zeros((len(data.targets), len(chains), len(settings)))
        for held in folds(data, self.folds):
            views, x, y = Views(data.take(~held)), data.x[held], data.y[held]
            for c, chain in enumerate(chains):
                view = views(chain)
                z = through(view.steps, x)
                for targets in view.data.targets_by_rows():
                    train = view.data.measured(targets)
                    predicted = np.concatenate(
                        [regressor.path(train, z) for regressor in self.regressors], axis=2
                    )
                    squares[targets, c] += np.nansum((predicted - y[:, targets, None]) ** 2, axis=0)
        views, blends = Views(data), []
        for target, table in enumerate(squares):
            c, s = divmod(int(table.argmin()), len(settings))
            view = views(chains[c])
            blends.append((Member(view.steps, settings[s].fitted(view.data.measured([target]))),))
        return list(blends)
