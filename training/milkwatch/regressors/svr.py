"""Support vector regression."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.linalg import qr

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array
from milkwatch.part import NotNegative, Positive
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.kernels import Kernels
from milkwatch.regressors.standard import Standard, capped

UPDATES = 1000  # of the solver, for each row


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
        standard = Standard.of(data, variance)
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
        with capped():
            model.fit(qr(z.T, mode="r")[0][: len(z)].T if z.shape[1] > 2 * len(z) else z, standard.y)
        centres, heights, intercept = z[model.support_], model.dual_coef_[0], model.intercept_[0]
        self.kernels_: Kernels | None = None
        if self.kernel == "linear" or not len(centres):
            self.projection_ = standard.line(heights @ centres, intercept)
        else:
            self.projection_ = standard.scaling
            self.kernels_ = Kernels(
                centres,
                standard.sd * heights[:, None],
                np.array([standard.mean + standard.sd * intercept]),
                self.degree if self.kernel == "poly" else None,
                constant,
            )

    def head(self, scores: Array) -> Array:
        return self.kernels_(scores) if self.kernels_ else scores
