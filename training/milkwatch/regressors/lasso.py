"""Linear regressors with an L1 penalty, which leave most channels out."""

import numpy as np
from sklearn import linear_model

from milkwatch.dataset import Dataset
from milkwatch.folds import folds
from milkwatch.part import Positive, parameters
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.standard import Fraction, Standard, capped, seed

SWEEPS = 2000  # of coordinate descent over the channels
KNOTS = 500  # of the lasso's path
FOLDS = 5


@parameters
class ElasticNet(Regressor):
    """The elastic net (Zou and Hastie, 2005). `l1_ratio` is the lasso's part of the penalty.

    `alpha` is a share of the least penalty at which the lasso keeps no channel.
    """

    name = "elastic_net"
    alpha: Positive = 1e-3
    l1_ratio: Fraction = 0.5

    def learn(self, data: Dataset) -> None:
        standard = Standard.of(data)
        z, y = standard.z, standard.y
        model = linear_model.ElasticNet(
            self.alpha * (np.abs(y @ z).max() / len(y) or 1),
            l1_ratio=self.l1_ratio,
            precompute=z.shape[1] <= len(z),
            max_iter=SWEEPS,
            selection="random",  # in their own order, neighbouring channels undo each other's updates
            random_state=seed(data),
        )
        self.projection_ = standard.line(capped(model, z, y).coef_, model.intercept_)


@parameters
class LassoLars(Regressor):
    """The lasso by least-angle regression (Efron et al., 2004), at the penalty that does best on held-out groups."""

    name = "lasso_lars"

    def learn(self, data: Dataset) -> None:
        standard = Standard.of(data)
        splits = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in folds(data, FOLDS, data.seed)]
        model = capped(linear_model.LassoLarsCV(cv=splits, max_iter=KNOTS), standard.z, standard.y)
        self.projection_ = standard.line(model.coef_, model.intercept_)
