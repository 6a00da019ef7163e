"""The decomposition that ridge, the evidence, PCA and the monitor all start from."""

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
        mean: Floats = self.x.mean(axis=0)
        return mean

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
        along: Floats = vectors.T @ y if self._wide else (vectors / np.sqrt(values)).T @ (self.centred.T @ y)
        return along


def nearest_orthonormal(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    nearest: Floats = left @ right
    return nearest


class RidgePath:
    """Ridge regression of y [n] on one decomposition, at every penalty at once."""

    def __init__(self, principal: Principal, y: Floats, penalties: Floats = PENALTIES) -> None:
        self.principal, self.mean, self.y = principal, y.mean(), y - y.mean()
        self.along = principal.project(self.y[:, None])
        self.penalties = penalties * (principal.squares.sum() or 1)
        self.inverse = 1 / (principal.squares[:, None] + self.penalties)

    def coefficients(self) -> Floats:
        """[p, penalties]."""
        weights = np.sqrt(self.principal.squares)[:, None] * self.along * self.inverse
        coefficients: Floats = self.principal.loadings() @ weights
        return coefficients

    @cached_property
    def held_out(self) -> tuple[Floats, Floats]:
        """Exact leave-one-out residuals [n, penalties], and their variances as multiples of the noise's."""
        scores, left = self.principal.scores, self.penalties * self.inverse
        residuals, spare = scores @ (self.along * left), scores**2 @ left
        if scores.shape[1] < len(scores) - 1:  # some of y lies outside the spectra's span
            residuals += self.y[:, None] - scores @ self.along
            spare += np.maximum(1 - 1 / len(scores) - (scores**2).sum(axis=1, keepdims=True), 0)
        return residuals / spare, 1 / spare

    def merit(self) -> Floats:
        """How well each penalty explains y, in nats: the mean of the log evidence and its leave-one-out kin.

        The evidence (MacKay, 1992) is the steadier; leave-one-out does not depend on the prior being right.
        """
        n, (residuals, variances) = len(self.y), self.held_out
        misfit = np.maximum(self.y @ (residuals / variances), 1e-300)
        evidence = -(n - 1) * np.log(misfit) + np.log(self.penalties * self.inverse).sum(axis=0)
        merit: Floats = (evidence - n * np.log((residuals**2).mean(axis=0) + 1e-300)) / 4
        return merit

    def predict(self, x: Floats, setting: int) -> tuple[Floats, Floats]:
        """Predictions for new rows at one penalty, and their variances as multiples of the noise's."""
        centred, inverse = x - self.principal.mean, self.inverse[:, setting]
        scores = centred @ self.principal.loadings()
        outside = np.maximum((centred**2).sum(axis=1) - (scores**2).sum(axis=1), 0)
        predicted = self.mean + scores @ (np.sqrt(self.principal.squares) * self.along[:, 0] * inverse)
        return predicted, 1 + 1 / len(self.y) + scores**2 @ inverse + outside / self.penalties[setting]
