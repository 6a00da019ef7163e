"""Principal components from a Gram matrix, and ridge regression at many penalties from those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from milkwatch_edge.arrays import Floats

RANK = 1e-14  # eigenvalues under this share of the largest are rounding
# Ridge penalties, as shares of the spectra's total sum of squares.
PENALTIES = 10.0 ** np.arange(-11, 2.01, 0.25)


@dataclass(frozen=True, eq=False)
class Principal:
    """Principal components of x [n, p], from the smaller of its two Gram matrices, largest first."""

    x: Floats
    most: int | None = None  # finding only a few is twice as fast

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.x.mean(axis=0))

    @cached_property
    def centred(self) -> Floats:
        return self.x - self.mean

    @property
    def _wide(self) -> bool:
        return len(self.x) <= len(self.x.T)

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        z = self.centred
        gram = z @ z.T if self._wide else z.T @ z
        if self.most and 4 * self.most < len(gram):
            values, vectors = eigh(gram, subset_by_index=(len(gram) - self.most, len(gram) - 1), driver="evx")
        else:
            values, vectors = np.linalg.eigh(gram)
        kept = np.flatnonzero(values > RANK * max(values[-1], 0))[::-1][: len(z) - 1][: self.most]
        return values[kept], vectors[:, kept]

    @property
    def squares(self) -> Floats:
        """Each component's sum of squared scores, [rank]."""
        return self._eigen[0]

    @cached_property
    def scores(self) -> Floats:
        """Every component's scores, each of length one: [n, rank]."""
        values, vectors = self._eigen
        return vectors if self._wide else self.centred @ (vectors / np.sqrt(values))

    def loadings(self, count: int | None = None) -> Floats:
        """The first `count` components' directions, each of length one: [p, count]."""
        values, vectors = self.squares[:count], self._eigen[1][:, :count]
        return self.centred.T @ (vectors / np.sqrt(values)) if self._wide else vectors

    def project(self, y: Floats) -> Floats:
        """scores.T @ y for y [n, k], without forming the scores."""
        values, vectors = self._eigen
        along = vectors.T @ y if self._wide else (vectors / np.sqrt(values)).T @ (self.centred.T @ y)
        return np.asarray(along)


def nearest_orthonormal(matrix: Floats) -> Floats:
    """The matrix of the same shape with orthonormal columns that is nearest in least squares."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)


class RidgePath:
    """Ridge regression of y [n] on one decomposition, at every penalty at once."""

    def __init__(self, principal: Principal, y: Floats, penalties: Floats = PENALTIES) -> None:
        self.principal = principal
        self.mean = y.mean()
        self.y = y - self.mean
        self.along = principal.project(self.y[:, None])
        self.penalties = penalties * (principal.squares.sum() or 1)
        self.inverse = 1 / (principal.squares[:, None] + self.penalties)

    def coefficients(self) -> Floats:
        """The coefficients [p, penalties]."""
        weights = np.sqrt(self.principal.squares)[:, None] * self.along * self.inverse
        return np.asarray(self.principal.loadings() @ weights)

    @cached_property
    def held_out(self) -> tuple[Floats, Floats]:
        """Exact leave-one-out residuals [n, penalties], and their variances as multiples of the noise's."""
        scores = self.principal.scores
        shrinkage = self.penalties * self.inverse
        residuals = scores @ (self.along * shrinkage)
        one_minus_leverage = scores**2 @ shrinkage
        if scores.shape[1] < len(scores) - 1:  # some of y lies outside the spectra's span
            residuals += self.y[:, None] - scores @ self.along
            one_minus_leverage += np.maximum(1 - 1 / len(scores) - (scores**2).sum(axis=1, keepdims=True), 0)
        return residuals / one_minus_leverage, 1 / one_minus_leverage

    def merit(self) -> Floats:
        """How well each penalty explains y, in nats: the mean of the log evidence and leave-one-out likelihood.

        The evidence (MacKay, 1992) is the steadier; leave-one-out does not depend on the prior being right.
        """
        n = len(self.y)
        residuals, variances = self.held_out
        squared_error = np.maximum(self.y @ (residuals / variances), 1e-300)
        evidence = -(n - 1) * np.log(squared_error) + np.log(self.penalties * self.inverse).sum(axis=0)
        return np.asarray((evidence - n * np.log((residuals**2).mean(axis=0) + 1e-300)) / 4)

    def predict(self, x: Floats, setting: int) -> tuple[Floats, Floats]:
        """Predictions for new rows at one penalty, and their variances as multiples of the noise's."""
        centred = x - self.principal.mean
        inverse = self.inverse[:, setting]
        scores = centred @ self.principal.loadings()
        outside = np.maximum((centred**2).sum(axis=1) - (scores**2).sum(axis=1), 0)
        predicted = self.mean + scores @ (np.sqrt(self.principal.squares) * self.along[:, 0] * inverse)
        return predicted, 1 + 1 / len(self.y) + scores**2 @ inverse + outside / self.penalties[setting]
