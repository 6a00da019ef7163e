"""Linear regressors with an L1 penalty, which leave most channels out."""

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.part import Fraction, Positive
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.standard import Standard, capped, seed
from milkwatch_edge.arrays import Floats

SWEEPS = 2000  # of coordinate descent over the channels
KNOTS = 500  # of the lasso's path
GRAM_CHANNELS = 1500
FOLDS = 5


class ElasticNet(Regressor):
    """The elastic net (Zou and Hastie, 2005). `l1_ratio` is the lasso's part of the penalty.

    `alpha` is a share of the least penalty at which the lasso keeps no channel.
    """

    name = "elastic_net"
    alpha: Positive = 1e-3
    l1_ratio: Fraction = 0.5

    def learn(self, data: Dataset) -> None:
        from sklearn import linear_model

        standard = Standard.of(data)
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
        with capped():
            model.coef_ = _start(z, y, alpha * self.l1_ratio, alpha * (1 - self.l1_ratio))
            model.fit(z, y)
        self.projection_ = standard.line(model.coef_, model.intercept_)


def _start(z: Floats, y: Floats, l1: float, l2: float) -> Floats:
    """Coefficients at or near the elastic net's. From zero, coordinate descent crawls on channels this alike.

    The elastic net is a lasso with a ridge on its Gram matrix, which least-angle regression solves exactly.
    """
    from sklearn import linear_model

    (n, p), coefficients = z.shape, np.empty(z.shape[1])
    if p <= GRAM_CHANNELS:
        gram = z.T @ z + n * l2 * np.eye(p)
        coefficients[:] = linear_model.lars_path_gram(
            y @ z, gram, n_samples=n, alpha_min=l1, method="lasso", max_iter=4 * KNOTS, return_path=False
        )[2]
    else:
        coefficients[:] = linear_model.Ridge(n * (l1 + l2), solver="svd").fit(z, y).coef_
    return coefficients


class LassoLars(Regressor):
    """The lasso by least-angle regression (Efron et al., 2004), at the penalty that does best on held-out groups."""

    name = "lasso_lars"

    def learn(self, data: Dataset) -> None:
        from sklearn import linear_model

        standard = Standard.of(data)
        splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in folds(data, FOLDS, data.seed)]
        coefficients = np.zeros(data.x.shape[1])
        if np.ptp(data.y) and np.ptp(data.x, axis=0).any():  # or else there is no path to choose from
            with capped():
                model = linear_model.LassoLarsCV(cv=splits, max_iter=KNOTS)
                coefficients = model.fit(standard.z, standard.y).coef_
        self.projection_ = standard.line(coefficients, 0)
