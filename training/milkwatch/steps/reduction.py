"""Steps that turn a spectrum into a few scores, on the axis 0, 1, 2...

Each gives as many components as are asked for or as the data allow, and one of zeros if the spectra do not vary.
"""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.linalg import eigh

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, part, product, solved, taken
from milkwatch.numerics.gram import Principal, nearest_orthonormal
from milkwatch.part import Count, Positive, Share, parameters
from milkwatch.steps.base import AffineStep, Step
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.errors import InputError

COMPONENTS = 10
LANDMARKS = 1000  # the most training spectra that kernel PCA and LLE learn from, and put in the model file
ROUNDING = 1e-10  # squared distances and kernel eigenvalues under this share of the usual are nothing
REGULARISATION = 1e-3  # of LLE's local Gram matrices, as a share of their trace


def _oriented(directions: Floats) -> Floats:
    """Columns with their largest entry positive, whichever sign LAPACK chose; one of zeros if there are none."""
    if not directions.size:
        return np.zeros((len(directions), 1))
    signs: Floats = np.sign(np.take_along_axis(directions, np.abs(directions).argmax(axis=0)[None], axis=0))
    return directions * signs


def _numbered(directions: Floats) -> Floats:
    return np.arange(directions.shape[1], dtype=np.float64)


class Projection(AffineStep):
    """A step that gives the centred spectrum's scores along `directions` [channels, components]."""

    def directions(self, data: Dataset) -> Floats:
        raise NotImplementedError

    def affine(self, data: Dataset) -> Affine:
        directions = _oriented(self.directions(data))
        self.axis_ = _numbered(directions)
        return Affine.dense(directions, -data.x.mean(axis=0) @ directions)


@parameters
class PCA(Projection):
    """Principal component scores: `components` of them, or the fewest that hold the share `variance`, or else ten."""

    name = "pca"
    components: Count | None = None
    variance: Share | None = None

    def directions(self, data: Dataset) -> Floats:
        if self.variance is None:
            return Principal(data.x, self.components or COMPONENTS).loadings()
        if self.components is not None:
            raise InputError(f"{self}: give components or variance, not both")
        principal = Principal(data.x)
        short = np.cumsum(principal.squares) < self.variance * principal.squares.sum()
        return principal.loadings(int(short.sum()) + 1)


@parameters
class ICA(Projection):
    """Independent components of SD 1, by FastICA (Hyvärinen, 1999) on as many principal components."""

    name = "ica"
    components: Count = COMPONENTS

    def directions(self, data: Dataset) -> Floats:
        principal = Principal(data.x, self.components)
        whitening: Floats = principal.loadings() * np.sqrt(len(data) / principal.squares)
        if whitening.shape[1] < 2:
            return whitening
        whitening = _oriented(whitening)
        white = principal.centred @ whitening
        rotation = nearest_orthonormal(
            np.random.default_rng(data.seed).standard_normal((white.shape[1],) * 2)
        )
        for _ in range(200):  # normal components never settle, and any rotation of them serves
            contrast, previous = np.tanh(white @ rotation), rotation
            rotation = nearest_orthonormal(
                white.T @ contrast - rotation * (1 - contrast * contrast).sum(axis=0)
            )
            if np.abs((rotation * previous).sum(axis=0)).min() > 1 - 1e-4:
                break
        unmixing: Floats = whitening @ rotation
        return unmixing


class _Distances:
    """Squared distances from spectra to the landmarks `x`, as multiples of the mean among those."""

    def __init__(self, x: Floats) -> None:
        self.mean = x.mean(axis=0)
        centred = x - self.mean
        squares = (centred * centred).sum(axis=1)
        self.unit = float(2 * squares.mean()) or 1.0
        self.squares, self.across = squares / self.unit, centred.T * (-2 / self.unit)

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        centred = x - xp.asarray(self.mean)
        own = xp.sum(centred * centred, axis=1, keepdims=True) / self.unit
        return product(centred, self.across) + own + xp.asarray(self.squares)


@parameters
class KernelPCA(Step):
    """PCA under the kernel exp(-gamma distance²) (Schölkopf, Smola and Müller, 1998).

    Without `gamma`, it is 1 over the mean squared distance between training spectra, which suits any scale.
    """

    name = "kernel_pca"
    components: Count = COMPONENTS
    gamma: Positive | None = None

    def learn(self, data: Dataset) -> None:
        x = data.at_most(LANDMARKS).x
        self.distances_ = _Distances(x)
        kernel, n = self._kernel(x), len(x)
        mean = kernel.mean(axis=0)
        centred = kernel - mean - mean[:, None] + mean.mean()
        values, vectors = eigh(centred, subset_by_index=(max(n - self.components, 0), n - 1), driver="evx")
        kept = np.flatnonzero(values > ROUNDING * n)[::-1]
        directions = _oriented(vectors[:, kept] / np.sqrt(values[kept]))
        directions -= directions.mean(axis=0)  # which centres a new spectrum's kernel too
        self.scores_, self.axis_ = Affine.dense(directions, -mean @ directions), _numbered(directions)

    def _kernel(self, x: Array) -> Array:
        xp, rate = namespace(x), 1.0 if self.gamma is None else self.gamma * self.distances_.unit
        return xp.exp(xp.maximum(self.distances_(x), 0.0) * -rate)

    def apply(self, x: Array) -> Array:
        return self.scores_(self._kernel(x))


@parameters
class LLE(Step):
    """Locally linear embedding (Roweis and Saul, 2000).

    A spectrum gets the scores of its nearest training `neighbours`, mixed in the way that best rebuilds it.
    """

    name = "lle"
    components: Count = COMPONENTS
    neighbours: Annotated[int, Field(ge=1, le=100)] = 15

    def learn(self, data: Dataset) -> None:
        x = data.at_most(LANDMARKS).x
        between = _Distances(x)(x)
        # Rounding would decide which copy of a repeated spectrum is the nearer.
        distinct: Indices = np.flatnonzero(~np.tril(between < ROUNDING, -1).any(axis=1))
        x, n = x[distinct], len(distinct)
        self.distances_, self.count_ = _Distances(x), max(min(self.neighbours, n - 1), 1)
        self.between_ = self.distances_(x)
        nearest, weights = self._mixture(self.between_ + np.diag(np.full(n, 2 * self.between_.max())))
        misfit = np.eye(n)
        misfit[np.arange(n)[:, None], nearest] -= weights
        vectors = eigh(misfit.T @ misfit, subset_by_index=(0, min(self.components, n - 1)), driver="evx")[1]
        self.embedding_ = _oriented(vectors[:, 1:])
        self.axis_ = _numbered(self.embedding_)

    def _mixture(self, distances: Array) -> tuple[Array, Array]:
        """Each row's nearest landmarks, and their weights: both [N, neighbours]."""
        xp, k = namespace(distances), self.count_
        nearest = part(xp.argsort(distances, axis=1), 0, k)
        near = xp.take_along_axis(distances, nearest, axis=1)
        down, across = (-1, k, 1), (-1, 1, k)
        pairs = xp.reshape(nearest, down) * len(self.between_) + xp.reshape(nearest, across)
        apart = taken(xp.asarray(self.between_.ravel()), pairs)
        gram = (xp.reshape(near, down) + xp.reshape(near, across) - apart) / 2.0
        trace = xp.reshape(xp.maximum(xp.sum(near, axis=1), ROUNDING), (-1, 1, 1))
        weights = solved(gram / trace + xp.asarray(REGULARISATION * np.eye(k)), np.ones(k))
        return nearest, weights / xp.sum(weights, axis=1, keepdims=True)

    def apply(self, x: Array) -> Array:
        xp = namespace(x)
        nearest, weights = self._mixture(self.distances_(x))
        scores = taken(xp.asarray(self.embedding_), nearest)
        return xp.sum(scores * xp.reshape(weights, (-1, self.count_, 1)), axis=1)
