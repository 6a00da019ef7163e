"""Classifiers. Each learns from one-hot references [n, classes], and exports like a regressor."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch.part import Count, Fraction, Part, Positive
from milkwatch.regressors.base import ignoring_convergence_warnings
from milkwatch.regressors.kernels import Kernels, gaussian
from milkwatch.regressors.linear import pls
from milkwatch.regressors.trees import TreeNodes, Trees, tick_scaling
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.errors import InputError

ABSENT = -40.0  # the logit of a class that had no training row
MARGIN_LOGIT = 2.0  # at an SVM's margin, so that its full width gives odds of about 50 to 1
COMPONENTS = (1, 2, 3, 5, 8, 12, 18, 25, 40, 60, 100)
Depth = Annotated[int, Field(ge=1, le=32)]


def softmax(logits: Array) -> Array:
    xp = namespace(logits)
    odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    return odds / xp.sum(odds, axis=1, keepdims=True)


def even_weights(labels: Indices) -> Floats:
    """Row weights under which every class counts the same, with a mean of 1."""
    counts = np.bincount(labels)
    return np.asarray(len(labels) / np.count_nonzero(counts) / counts[labels])


class Classifier(Part):
    """A classifier: `fit_labels` sets `projection_`, and `logits` maps its scores to the classes that were present."""

    def fit_labels(self, data: Dataset, labels: Indices) -> None:
        self.projection_: Affine
        raise NotImplementedError

    def logits(self, scores: Array) -> Array:
        return scores

    def learn(self, data: Dataset) -> None:
        self.check_parameters()
        present, labels = np.unique(data.y.argmax(axis=1), return_inverse=True)
        if len(present) < 2:
            raise InputError("a fold holds only one class; give each class more samples")
        self.placing_ = np.eye(data.y.shape[1])[present]
        with ignoring_convergence_warnings():
            self.fit_labels(data, labels)

    def head(self, scores: Array) -> Array:
        """Logits [N, classes] from the projection's scores [N, scores]. The largest in each row is 0."""
        xp = namespace(scores)
        logits = self.logits(scores)
        placed = product(logits - xp.max(logits, axis=1, keepdims=True), self.placing_)
        return xp.maximum(placed + xp.asarray(ABSENT * (1 - self.placing_.sum(axis=0))), ABSENT)

    def settings(self) -> Sequence[Self]:
        return [self]

    def path(self, train: Dataset, x: Floats) -> Floats:
        """Probabilities [N, classes, settings]. Their squared error, which a search scores, is Brier's."""
        fitted = [setting.fitted(train) for setting in self.settings()]
        return np.stack([softmax(each.head(each.projection_(x))) for each in fitted], axis=2)


def _latent(data: Dataset, components: int) -> Affine:
    """The projection onto PLS2 scores of variance 1."""
    mean = data.x.mean(axis=0)
    rotations = pls(data.x - mean, data.y - data.y.mean(axis=0), components)[0] * np.sqrt(len(data))
    return Affine.dense(rotations, -mean @ rotations)


class _Logistic(Classifier):
    C: float

    def fit_labels(self, data: Dataset, labels: Indices) -> None:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(alpha=1 / self.C, tol=1e-3).fit(data.x, labels, even_weights(labels))
        both = [0, 1] if labels.max() == 1 else 1  # for two classes it gives only the second one's logit
        self.projection_ = Affine.dense(model.coef_.T * both, model.intercept_ * both)


class PLSDA(Classifier):
    """PLS2 on the one-hot classes, then logistic regression on the scaled scores.

    With `components` left open a search chooses up to `most`. A larger `C` lets the probabilities get sharper.
    """

    name = "plsda"
    components: Count | None = None
    most: Count = 25
    C: Positive = 10.0

    def fit_labels(self, data: Dataset, labels: Indices) -> None:
        latent = _latent(data, self.components or 10)
        self.projection_ = latent.then(_Logistic(self.C).fitted(replace(data, x=latent(data.x))).projection_)

    def settings(self) -> Sequence[Self]:
        counts = [self.components] if self.components else [k for k in COMPONENTS if k <= self.most]
        return [replace(self, components=k) for k in counts]

    def path(self, train: Dataset, x: Floats) -> Floats:
        latent = _latent(train, self.components or self.most)
        z, new = latent(train.x), latent(x)
        counts = [setting.components for setting in self.settings()]
        return np.dstack([_Logistic(self.C).path(replace(train, x=z[:, :k]), new[:, :k]) for k in counts])


class SVM(Classifier):
    """One Gaussian-kernel support vector machine for each class against the rest.

    `gamma` is a multiple of 1 over the spectra's total variance. With `components`, it works on so many PLS scores.
    """

    name = "svm"
    C: Positive = 10.0
    gamma: Positive = 1.0
    components: Count | None = None

    def fit_labels(self, data: Dataset, labels: Indices) -> None:
        from sklearn.svm import SVC

        if self.components:
            projection = _latent(data, self.components)
        else:
            projection = Affine.scaling(np.ones(len(data.axis)), data.x.mean(axis=0))
        z = projection(data.x)
        factor = np.sqrt(self.gamma / (z.var(axis=0).sum() or 1))
        self.projection_ = projection.then(Affine.scaling(np.full(z.shape[1], factor)))
        z = z * factor
        kernel = gaussian(z, z)
        dual = np.zeros((len(z), labels.max() + 1))
        intercepts = []
        for label, column in enumerate(dual.T):
            machine = SVC(C=self.C, kernel="precomputed", max_iter=100_000)
            machine.fit(kernel, labels == label, even_weights(labels))
            column[machine.support_] = machine.dual_coef_[0]
            intercepts.append(machine.intercept_[0])
        support = dual.any(axis=1)
        self.kernels_ = Kernels(z[support], MARGIN_LOGIT * dual[support], MARGIN_LOGIT * np.array(intercepts))

    def logits(self, scores: Array) -> Array:
        return self.kernels_(scores)


class TreeClassifier(Classifier):
    """A classifier that is a sum of trees."""

    def grow(self, ticks: Floats, labels: Indices, seed: int) -> Trees:
        raise NotImplementedError

    def fit_labels(self, data: Dataset, labels: Indices) -> None:
        projection = tick_scaling(data.x)
        trees = self.grow(np.rint(projection(data.x)), labels, data.seed)
        selection, self.trees_ = trees.narrowed(len(data.axis))
        self.projection_ = projection.then(selection)

    def logits(self, scores: Array) -> Array:
        return self.trees_(scores)


class Forest(TreeClassifier):
    """A random forest (Breiman, 2001)."""

    name = "forest"
    trees: Count = 100
    depth: Depth = 16

    def grow(self, ticks: Floats, labels: Indices, seed: int) -> Trees:
        from sklearn.ensemble import RandomForestClassifier

        model = RandomForestClassifier(self.trees, max_depth=self.depth, random_state=seed)
        trees = [each.tree_ for each in model.fit(ticks, labels, even_weights(labels)).estimators_]
        return Trees.of(trees, [tree.value[:, 0] / self.trees for tree in trees])

    def logits(self, scores: Array) -> Array:
        return namespace(scores).log(self.trees_(scores) + 0.5 / self.trees)


class XGBoost(TreeClassifier):
    """Gradient-boosted trees (Chen and Guestrin, 2016), each on the share `features` of the channels."""

    name = "xgboost"
    trees: Count = 60
    depth: Depth = 3
    learning_rate: Positive = 0.2
    features: Fraction = 0.2

    def grow(self, ticks: Floats, labels: Indices, seed: int) -> Trees:
        try:
            import xgboost
        except ModuleNotFoundError:
            raise InputError(
                'xgboost is an extra. In a checkout, run: pip install ".[train,xgboost]"'
            ) from None

        count = int(labels.max()) + 1
        options = {"objective": "multi:softprob", "num_class": count, "base_score": 0, "seed": seed}
        options |= {"max_depth": self.depth, "eta": self.learning_rate, "colsample_bytree": self.features}
        options |= {"min_child_weight": 0.1, "max_bin": 32, "nthread": 1}
        rows = xgboost.DMatrix(ticks, labels, weight=even_weights(labels), nthread=1)
        model = json.loads(xgboost.train(options, rows, self.trees).save_raw("json"))
        forest = model["learner"]["gradient_booster"]["model"]
        trees, values = [], []
        for tree, label in zip(forest["trees"], forest["tree_info"], strict=True):
            # XGBoost goes right at the split's value too, and stores a leaf's value in the same field.
            splits = np.array(tree["split_conditions"])
            nodes = TreeNodes(
                children_left=tree["left_children"],
                children_right=tree["right_children"],
                feature=tree["split_indices"],
                threshold=np.ceil(splits) - 1,
                max_depth=self.depth,
            )
            trees.append(nodes)
            values.append(np.outer(splits, np.eye(count)[label]))
        return Trees.of(trees, values)


CLASSIFIERS: dict[str, type[Classifier]] = {kind.name: kind for kind in (Forest, PLSDA, SVM, XGBoost)}
