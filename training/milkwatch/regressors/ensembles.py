"""Regressors made of trees: gradient boosting and the random forest."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array
from milkwatch.part import Fraction
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.standard import Standard, seed
from milkwatch.regressors.trees import Trees, ruler
from milkwatch_edge.arrays import Floats

TreeCount = Annotated[int, Field(ge=1, le=5000)]
Depth = Annotated[int, Field(ge=1, le=50)]


class Ensemble(Regressor):
    linear = False

    def grow(self, ticks: Floats, y: Floats, random_state: int) -> tuple[list[Any], float]:
        """Trees for y, whose mean is zero, and the weight of each in the sum."""
        raise NotImplementedError

    def learn(self, data: Dataset) -> None:
        standard, to_ticks = Standard.of(data), ruler(data.x)
        trees, weight = self.grow(np.rint(to_ticks(data.x)), standard.y, seed(data))
        values = [
            standard.sd * weight * tree.tree_.value[:, 0] + standard.mean / len(trees) for tree in trees
        ]
        selection, self.trees_ = Trees.of([tree.tree_ for tree in trees], values).narrowed(data.x.shape[1])
        self.projection_ = to_ticks.then(selection)

    def head(self, scores: Array) -> Array:
        return self.trees_(scores)


class Boosting(Ensemble):
    """Gradient boosting of the squared error (Friedman, 2001).

    A node needs `min_split` rows to be split, and `features` is the share of the channels that it tries.
    """

    name = "boosting"
    trees: TreeCount = 100
    learning_rate: Fraction = 0.1
    depth: Depth = 3
    min_split: Annotated[int, Field(ge=2)] = 2
    features: Fraction = 0.3

    def grow(self, ticks: Floats, y: Floats, random_state: int) -> tuple[list[Any], float]:
        from sklearn.ensemble import GradientBoostingRegressor

        model = GradientBoostingRegressor(
            n_estimators=self.trees,
            learning_rate=self.learning_rate,
            max_depth=self.depth,
            min_samples_split=self.min_split,
            max_features=float(self.features),
            init="zero",
            random_state=random_state,
        )
        return list(model.fit(ticks, y).estimators_[:, 0]), self.learning_rate


class Forest(Ensemble):
    """A random forest (Breiman, 2001) that tries a third of the channels at each split."""

    name = "forest"
    trees: TreeCount = 100
    depth: Depth = 12

    def grow(self, ticks: Floats, y: Floats, random_state: int) -> tuple[list[Any], float]:
        from sklearn.ensemble import RandomForestRegressor

        model = RandomForestRegressor(
            self.trees, max_depth=self.depth, max_features=1 / 3, random_state=random_state
        )
        return model.fit(ticks, y).estimators_, 1 / self.trees
