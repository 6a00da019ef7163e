"""Linear regressors: least squares, ridge, PLS, PCR, the elastic net and the lasso."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.numerics.gram import PENALTIES, RANK, Principal, RidgePath
from milkwatch.part import Count, Fraction, Positive
from milkwatch.regressors.base import Regressor, Standardised, ignoring_convergence_warnings, line, seed
from milkwatch_edge.arrays import Floats, Mask

SWEEPS = 2000  # of coordinate descent over the channels
KNOTS = 500  # of the lasso's path
GRAM_CHANNELS = 1500
FOLDS = 5


class LeastSquares(Regressor):
    """Ordinary least squares. With more channels than rows, it is the exact fit with the smallest coefficients."""

    name = "least_squares"

    def learn(self, data: Dataset) -> None:
        x, y = data.x - data.x.mean(axis=0), data.y[:, 0] - data.y.mean()
        self.projection_ = line(np.linalg.lstsq(x, y, rcond=RANK**0.5)[0].astype(float), data)


class Ridge(Regressor):
    """Ridge regression. `penalty` is a share of the spectra's total sum of squares, so it has no unit.

    Left open, a search chooses it; fitted alone, the evidence and leave-one-out do.
    """

    name = "ridge"
    penalty: Positive | None = None

    def learn(self, data: Dataset) -> None:
        principal = Principal(data.x)
        path = RidgePath(principal, data.y[:, 0], self._penalties())
        self.projection_ = line(path.coefficients()[:, 0 if self.penalty else path.merit().argmax()], data)

    def settings(self) -> Sequence[Self]:
        return [replace(self, penalty=penalty) for penalty in self._penalties().tolist()]

    def path(self, train: Dataset, x: Floats) -> Floats:
        principal = Principal(train.x)
        paths = [RidgePath(principal, y, self._penalties()) for y in train.y.T]
        return np.stack([path.mean + (x - principal.mean) @ path.coefficients() for path in paths], axis=1)

    def _penalties(self) -> Floats:
        return np.array([self.penalty]) if self.penalty else PENALTIES[::-1]


def pls(
    x: Floats, y: Floats, components: int, *, masks: Mask | None = None, new: Floats | None = None
) -> tuple[Floats, Floats]:
    """Partial least squares of centred y [n, targets] on centred x [n, p].

    Returns rotations [p, components] and the scores x @ rotations, which are orthonormal. Only y is deflated
    (Dayal and MacGregor, 1997). Components beyond what the data hold are zero.

    Given `new` rows [m, p], centred as x was, their scores [m, components] take the place of the rotations.
    Given `masks` [models, p] and one target, it fits a model to each mask's channels, all in the same matrix
    products, and both results gain a first axis of models.
    """
    n, p = x.shape
    models = 1 if masks is None else len(masks)
    # Each row is a score followed by its rotation, so that one product orthogonalises both.
    found = np.zeros((models, components, n + (p if new is None else len(new))))
    rest = y.T
    floor = 1e-26 * np.vdot(x, x)
    mask_weights = None if masks is None else masks.astype(float)
    ranks = p if masks is None else masks.sum(axis=1)
    for a in range(min(components, n - 1, p)):
        weight = rest @ x
        if y.shape[1] > 1:
            weight = np.linalg.svd(weight, full_matrices=False)[2][:1]
        if mask_weights is not None:
            weight = weight * mask_weights
        row, earlier = found[:, a], found[:, :a]
        score = row[:, :n]
        score[:], row[:, n:] = weight @ x.T, weight if new is None else weight @ new.T
        if a > 0:
            for _ in range(2):  # one pass leaves too much rounding error
                row -= (score[:, None] @ earlier[:, :, :n].mT @ earlier)[:, 0]
        squares = np.vecdot(score, score)
        exhausted = squares <= floor * np.vecdot(weight, weight)
        squares[exhausted | (ranks <= a)] = np.inf
        row /= np.sqrt(squares)[:, None]
        rest = rest - np.vecdot(rest, score)[:, None] * score
    both = found[0].T if masks is None else found.mT
    return both[..., n:, :], both[..., :n, :]


class Latent(Regressor):
    """Regression on a few scores. With `components` left open a search chooses up to `most`; alone, it uses 10."""

    components: Count | None = None
    most: Count = 25

    def coefficients(self, data: Dataset, count: int) -> Floats:
        """[targets, p, count]: the coefficients with 1, 2... components."""
        raise NotImplementedError

    def learn(self, data: Dataset) -> None:
        count = min(self.components or 10, *data.x.shape)
        self.projection_ = line(self.coefficients(data, count)[0, :, -1], data)

    def settings(self) -> Sequence[Self]:
        return [self] if self.components else [replace(self, components=k + 1) for k in range(self.most)]

    def path(self, train: Dataset, x: Floats) -> Floats:
        paths = (x - train.x.mean(axis=0)) @ self.coefficients(train, self.components or self.most)
        predicted: Floats = paths.transpose(1, 0, 2) + train.y.mean(axis=0)[:, None]
        return predicted[:, :, -1:] if self.components else predicted


class PLS(Latent):
    """Partial least squares regression, one target at a time."""

    name = "pls"

    def coefficients(self, data: Dataset, count: int) -> Floats:
        x = data.x - data.x.mean(axis=0)
        terms = []
        for y in (data.y - data.y.mean(axis=0)).T:
            rotations, scores = pls(x, y[:, None], count)
            terms.append(rotations * (y @ scores))
        return np.cumsum(terms, axis=2)


class PCR(Latent):
    """Least squares on the first principal components."""

    name = "pcr"

    def coefficients(self, data: Dataset, count: int) -> Floats:
        principal = Principal(data.x, count)
        terms = np.zeros((data.y.shape[1], data.x.shape[1], count))
        slopes = principal.project(data.y - data.y.mean(axis=0)).T / np.sqrt(principal.squares)
        terms[:, :, : len(principal.squares)] = principal.loadings() * slopes[:, None]
        return np.cumsum(terms, axis=2)


class ElasticNet(Regressor):
    """The elastic net (Zou and Hastie, 2005). `l1_ratio` is the lasso's part of the penalty.

    `alpha` is a share of the least penalty at which the lasso keeps no channel.
    """

    name = "elastic_net"
    alpha: Positive = 1e-3
    l1_ratio: Fraction = 0.5

    def learn(self, data: Dataset) -> None:
        from sklearn import linear_model

        standard = Standardised.of(data)
        z, y = standard.z, standard.y
        alpha = self.alpha * (np.abs(y @ z).max() / len(y) or 1)
        model = linear_model.ElasticNet(
            alpha,
            l1_ratio=self.l1_ratio,
            precompute=z.shape[1] <= len(z),
            max_iter=SWEEPS,
            tol=1e-6,
            warm_start=True,
            selection="random",  # in their own order, neighbouring channels undo each other's updates
            random_state=seed(data),
        )
        with ignoring_convergence_warnings():
            model.coef_ = _initial_coefficients(z, y, alpha * self.l1_ratio, alpha * (1 - self.l1_ratio))
            model.fit(z, y)
        self.projection_ = standard.line(model.coef_, model.intercept_)


def _initial_coefficients(z: Floats, y: Floats, l1: float, l2: float) -> Floats:
    """Coefficients at or near the elastic net's. From zero, coordinate descent is slow on collinear channels.

    The elastic net is a lasso with a ridge on its Gram matrix, which least-angle regression solves exactly.
    """
    from sklearn import linear_model

    n, p = z.shape
    if p > GRAM_CHANNELS:
        return np.array(linear_model.Ridge(n * (l1 + l2), solver="svd").fit(z, y).coef_)
    gram = z.T @ z + n * l2 * np.eye(p)
    _, _, coefficients = linear_model.lars_path_gram(
        y @ z, gram, n_samples=n, alpha_min=l1, method="lasso", max_iter=4 * KNOTS, return_path=False
    )
    return np.array(coefficients)


class LassoLars(Regressor):
    """The lasso by least-angle regression (Efron et al., 2004), at the penalty that does best on held-out groups."""

    name = "lasso_lars"

    def learn(self, data: Dataset) -> None:
        from sklearn import linear_model

        standard = Standardised.of(data)
        splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in folds(data, FOLDS, data.seed)]
        coefficients = np.zeros(data.x.shape[1])
        if np.ptp(data.y) and np.ptp(data.x, axis=0).any():  # or else there is no path to choose from
            with ignoring_convergence_warnings():
                model = linear_model.LassoLarsCV(cv=splits, max_iter=KNOTS)
                coefficients = model.fit(standard.z, standard.y).coef_
        self.projection_ = standard.line(coefficients, 0)
