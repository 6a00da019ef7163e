"""Gradient boosting, the random forest, and fitted trees in a form that NumPy and ONNX walk alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace
from milkwatch.part import Fraction
from milkwatch.regressors.base import Regressor, Standardised, seed
from milkwatch_edge.arrays import Floats, Indices

TICKS = 2**14  # to a channel's SD: whole numbers of them are exact in float32, out to 1,000 SDs
ROUNDING = 1e-7  # a channel is constant if its SD is under this share of its level, or of the largest SD
TreeCount = Annotated[int, Field(ge=1, le=5000)]
Depth = Annotated[int, Field(ge=1, le=50)]


def tick_scaling(x: Floats) -> Affine:
    """The map from spectra to ticks, a fine unit of each channel's SD. Grow trees on whole numbers of ticks.

    Tree libraries round to float32 and split midway between two values, where a third value often lies in a
    file with few decimals. Rounding in the exported model would then decide its side. `Trees` splits at half ticks.
    """
    mean, sd = x.mean(axis=0), x.std(axis=0)
    varies = sd > ROUNDING * np.maximum(np.abs(mean), sd.max())
    return Affine.scaling(TICKS / np.where(varies, sd, np.inf), mean)


class TreeNodes(NamedTuple):
    """A tree as scikit-learn's `tree_` has it: a row goes left up to the threshold, and a leaf's children are -1."""

    children_left: Indices
    children_right: Indices
    feature: Indices
    threshold: Floats
    max_depth: int


@dataclass(frozen=True, eq=False)
class Trees:
    """The sum of some trees, as one table of nodes. `roots` [trees] are where they start.

    A row goes from a node to `children[2 * node]`, or to the next entry if its `features[node]` is above
    `thresholds[node]`. A leaf is its own child, and `values` is [nodes, outputs].
    """

    roots: Indices
    features: Indices
    thresholds: Floats
    children: Indices
    values: Floats
    depth: int

    @classmethod
    def of(cls, trees: Sequence[TreeNodes], values: Sequence[Floats]) -> Self:
        """From trees grown on whole ticks, and what each one's nodes add: [nodes, outputs]."""
        sizes = [len(tree.feature) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        pairs = np.vstack([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
        own_numbers = np.arange(len(pairs))[:, None]
        children = np.where(pairs < 0, own_numbers, pairs + np.repeat(roots, sizes)[:, None])
        return cls(
            roots,
            features=np.maximum(np.concatenate([tree.feature for tree in trees]), 0),
            thresholds=np.floor(np.concatenate([tree.threshold for tree in trees])) + 0.5,
            children=children.ravel(),
            values=np.vstack(values),
            depth=max(tree.max_depth for tree in trees),
        )

    def narrowed(self, channels: int) -> tuple[Affine, Self]:
        """The selection of the channels that any split reads, and the same trees on only those."""
        used, features = np.unique(self.features, return_inverse=True)
        return Affine.selection(channels, used), replace(self, features=features)

    def __call__(self, ticks: Array) -> Array:
        """[N, features] -> [N, outputs]. A row with a NaN gives NaN."""
        xp = namespace(ticks)
        shape = (-1, len(self.roots))
        features, thresholds, children = map(xp.asarray, (self.features, self.thresholds, self.children))
        zero = 0.0 * xp.sum(ticks, axis=1, keepdims=True)
        nodes = xp.reshape(xp.zeros_like(zero, dtype=xp.int64) + xp.asarray(self.roots), (-1,))
        for _ in range(self.depth):
            read = xp.take_along_axis(ticks, xp.reshape(xp.take(features, nodes, axis=0), shape), axis=1)
            above = xp.reshape(read, (-1,)) > xp.take(thresholds, nodes, axis=0)
            nodes = xp.take(children, nodes + nodes + xp.astype(above, xp.int64), axis=0)
        leaves = xp.take(xp.asarray(self.values), nodes, axis=0)
        return xp.sum(xp.reshape(leaves, (*shape, self.values.shape[1])), axis=1) + zero


class Ensemble(Regressor):
    """A regressor that is a weighted sum of trees."""

    linear = False

    def grow(self, ticks: Floats, y: Floats, random_state: int) -> tuple[list[Any], float]:
        """Trees for y, whose mean is zero, and the weight of each in the sum."""
        raise NotImplementedError

    def learn(self, data: Dataset) -> None:
        standard = Standardised.of(data)
        to_ticks = tick_scaling(data.x)
        trees, weight = self.grow(np.rint(to_ticks(data.x)), standard.y, seed(data))
        offset = standard.mean / len(trees)
        values = [standard.sd * weight * tree.tree_.value[:, 0] + offset for tree in trees]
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
