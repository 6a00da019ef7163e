"""Ridge and PLS regression. Each gives its whole path, of penalties or components, from one fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from milkwatch.dataset import Dataset
from milkwatch.gram import PENALTIES, Principal, RidgePath
from milkwatch.part import Count, Positive, parameters
from milkwatch.regressors.base import Regressor, line
from milkwatch_edge.axis import Floats


@parameters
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


def pls(x: Floats, y: Floats, components: int) -> tuple[Floats, Floats]:
    """Partial least squares of centred y [n, targets] on centred x [n, p].

    Returns rotations [p, components] and the scores x @ rotations, which are orthonormal. Only y is deflated
    (Dayal and MacGregor, 1997). Components beyond what the data hold are zero.
    """
    rotations, scores = np.zeros((components, x.shape[1])), np.zeros((components, len(x)))
    rest, floor = y, 1e-13 * np.linalg.norm(x)
    for a in range(min(components, len(x) - 1, x.shape[1])):
        covariance = x.T @ rest
        rotation = (
            covariance[:, 0] if y.shape[1] == 1 else np.linalg.svd(covariance, full_matrices=False)[0][:, 0]
        )
        score, size = x @ rotation, np.linalg.norm(rotation)
        for _ in range(2):  # once is not enough against rounding
            overlap = scores[:a] @ score
            score, rotation = score - overlap @ scores[:a], rotation - overlap @ rotations[:a]
        if (length := np.linalg.norm(score)) <= floor * size:
            break
        scores[a], rotations[a] = score / length, rotation / length
        rest = rest - np.outer(scores[a], scores[a] @ rest)
    return rotations.T, scores.T


@parameters
class PLS(Regressor):
    """PLS regression. With `components` left open a search chooses up to `most`; fitted alone, it then uses 10."""

    name = "pls"
    components: Count | None = None
    most: Count = 25

    def learn(self, data: Dataset) -> None:
        self.projection_ = line(_coefficients(data.x, data.y[:, 0], self.components or 10)[:, -1], data)

    def settings(self) -> Sequence[Self]:
        return [self] if self.components else [replace(self, components=k + 1) for k in range(self.most)]

    def path(self, train: Dataset, x: Floats) -> Floats:
        centred, count = x - train.x.mean(axis=0), self.components or self.most
        paths = [y.mean() + centred @ _coefficients(train.x, y, count) for y in train.y.T]
        return np.stack(paths, axis=1)[:, :, -len(self.settings()) :]


def _coefficients(x: Floats, y: Floats, components: int) -> Floats:
    """[p, components]: the coefficients with 1, 2... components."""
    centred = y - y.mean()
    rotations, scores = pls(x - x.mean(axis=0), centred[:, None], components)
    return np.cumsum(rotations * (centred @ scores), axis=1)
