"""A small neural network."""

from typing import Annotated

from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace
from milkwatch.part import NotNegative
from milkwatch.regressors.base import Regressor, Standardised, ignoring_convergence_warnings, seed

ITERATIONS = 500


class Network(Regressor):
    """One layer of `hidden` logistic units and a linear output, fitted by L-BFGS.

    It minimises the sum of squared errors, in the target's SDs, plus `decay` times the sum of squared weights.
    """

    name = "network"
    linear = False
    hidden: Annotated[int, Field(ge=1, le=100)] = 5
    decay: NotNegative = 0.1

    def learn(self, data: Dataset) -> None:
        from sklearn.neural_network import MLPRegressor

        standard = Standardised.of(data)
        model = MLPRegressor(
            hidden_layer_sizes=(self.hidden,),
            activation="logistic",
            solver="lbfgs",
            alpha=self.decay,
            max_iter=ITERATIONS,
            tol=1e-6,
            random_state=seed(data),
        )
        with ignoring_convergence_warnings():
            model.fit(standard.z, standard.y)
        (inner, outer), (biases, intercept) = model.coefs_, model.intercepts_
        # logistic(a) = (1 + tanh(a / 2)) / 2, which cannot overflow.
        self.projection_ = standard.scaling.then(Affine.dense(inner / 2, biases / 2))
        self.output_ = Affine.dense(
            standard.sd * outer / 2, standard.mean + standard.sd * (intercept + outer.sum() / 2)
        )

    def head(self, scores: Array) -> Array:
        return self.output_(namespace(scores).tanh(scores))
