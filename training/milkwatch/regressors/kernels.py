"""Support vector regression, and fitted kernel machines as float64 matrix operations."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.linalg import qr

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch.part import NotNegative, Positive
from milkwatch.regressors.base import Regressor, Standardised, ignoring_convergence_warnings
from milkwatch_edge.arrays import Floats

UPDATES = 1000  # of the solver, for each row


def gaussian(scores: Array, centres: Floats) -> Array:
    """exp(-squared distance) from each row of scores [N, k] to each of the centres [m, k]."""
    xp = namespace(scores)
    near = product(scores, 2 * centres.T) - xp.asarray((centres**2).sum(axis=1))
    return xp.exp(near - xp.sum(scores * scores, axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Kernels:
    """A fitted kernel machine: kernel(z, centres [m, p]) @ dual [m, outputs] + offset [outputs].

    The kernel is (z . centre + constant) ** degree, or with no degree exp(-|z - centre|²). So z and the centres
    come scaled by the square root of gamma.
    """

    centres: Floats
    dual: Floats
    offset: Floats
    degree: int | None = None
    constant: float = 0.0

    def __call__(self, z: Array) -> Array:
        """[N, p] -> [N, outputs]."""
        if self.degree is None:
            similarity = gaussian(z, self.centres)
        else:
            similarity = base = product(z, self.centres.T) + self.constant
            for _ in range(self.degree - 1):
                similarity = similarity * base
        return product(similarity, self.dual) + namespace(z).asarray(self.offset)


class SVR(Regressor):
    """Support vector regression (Smola and Schölkopf, 2004). `epsilon` and `C` are in the target's SDs.

    With the spectra u and v centred and scaled to a total variance of 1, the kernels are u . v,
    ((gamma u . v + 1) / (gamma + 1)) ** degree and exp(-gamma |u - v|²). So a gamma of 1 is scikit-learn's
    "scale", and every kernel is about 1 between a spectrum and itself.
    """

    name = "svr"
    linear = False
    kernel: Literal["linear", "poly", "rbf"] = "rbf"
    C: Positive = 10.0
    epsilon: NotNegative = 0.1
    gamma: Positive = 1.0
    degree: Annotated[int, Field(ge=1, le=10)] = 3

    def learn(self, data: Dataset) -> None:
        from sklearn import svm

        constant = 1 / (self.gamma + 1)
        variance = {"linear": 1.0, "poly": self.gamma * constant, "rbf": self.gamma}[self.kernel]
        standard = Standardised.of(data, variance)
        z = standard.z
        model = svm.SVR(
            kernel=self.kernel,
            C=self.C,
            epsilon=self.epsilon,
            gamma=1.0,
            degree=self.degree,
            coef0=constant,
            max_iter=UPDATES * len(z),
        )
        # A rotation onto the rows' own span keeps every kernel, and spares the solver most of the channels.
        with ignoring_convergence_warnings():
            model.fit(qr(z.T, mode="r")[0][: len(z)].T if z.shape[1] > 2 * len(z) else z, standard.y)
        centres = z[model.support_]
        dual, intercept = model.dual_coef_[0], model.intercept_[0]
        self.kernels_: Kernels | None = None
        if self.kernel == "linear" or not len(centres):
            self.projection_ = standard.line(dual @ centres, intercept)
        else:
            self.projection_ = standard.scaling
            self.kernels_ = Kernels(
                centres,
                dual=standard.sd * dual[:, None],
                offset=np.array([standard.mean + standard.sd * intercept]),
                degree=self.degree if self.kernel == "poly" else None,
                constant=constant,
            )

    def head(self, scores: Array) -> Array:
        return self.kernels_(scores) if self.kernels_ else scores
