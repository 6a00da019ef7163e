"""Steps that turn a spectrum into a few scores, on the axis 0, 1, 2...

Each gives as many components as are asked for or as the data allow, and one of zeros if the spectra do not vary.
"""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.linalg import eigh

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, product, sliced, solved, taken
from milkwatch.numerics.gram import Principal
from milkwatch.part import Count, Positive, Share
from milkwatch.regressors.base import ignoring_convergence_warnings
from milkwatch.steps.base import AffineStep, Step
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

COMPONENTS = 10
LANDMARKS = 1000  # the most training spectra that kernel PCA and LLE learn from, and put in the model file
ROUNDING = 1e-10  # squared distances and kernel eigenvalues under this share of a typical one count as 0
REGULARISATION = 1e-3  # of LLE's local Gram matrices, as a share of their trace


def _oriented(directions: Floats) -> Floats:
    """Flip each column so that its largest entry is positive. With no columns, give one of zeros."""
    if not directions.size:
        return np.zeros((len(directions), 1))
    largest: Floats = np.take_along_axis(directions, np.abs(directions).argmax(axis=0)[None], axis=0)
    return directions * np.sign(largest)


def _numbered(directions: Floats) -> Floats:
    return np.arange(directions.shape[1], dtype=np.float64)


class Projection(AffineStep):
    """A step that gives the centred spectrum's scores along `directions` [channels, components]."""

    new_channels = True

    def directions(self, data: Dataset) -> Floats:
        raise NotImplementedError

    def affine(self, data: Dataset) -> Affine:
        directions = _oriented(self.directions(data))
        self.axis_ = _numbered(directions)
        return Affine.dense(directions, -data.x.mean(axis=0) @ directions)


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


class ICA(Projection):
    """Independent components of SD 1, by FastICA (Hyvärinen, 1999) on as many principal components."""

    name = "ica"
    components: Count = COMPONENTS

    def directions(self, data: Dataset) -> Floats:
        from sklearn.decomposition import FastICA

        principal = Principal(data.x, self.components)
        whitening: Floats = principal.loadings() * np.sqrt(len(data) / principal.squares)
        if whitening.shape[1] < 2:
            return whitening
        whitening = _oriented(whitening)
        count = whitening.shape[1]
        start = np.random.default_rng(data.seed).standard_normal((count, count)).T
        # Normally distributed components never converge, and any rotation of them will do.
        with ignoring_convergence_warnings():
            model = FastICA(whiten=False, fun=_logcosh, w_init=start).fit(principal.centred @ whitening)
        return np.asarray(whitening @ model.components_.T)


def _logcosh(sources: Floats) -> tuple[Floats, Floats]:
    """FastICA's default contrast, for all sources at once. Its own loop makes a search 1.6 times as slow."""
    slopes = np.tanh(sources)
    return slopes, 1 - (slopes * slopes).mean(axis=-1)


class _Distances:
    """Squared distances from spectra to the landmarks `x`, as multiples of the mean among those."""

    def __init__(self, x: Floats) -> None:
        self.mean = x.mean(axis=0)
        centred = x - self.mean
        squares = (centred * centred).sum(axis=1)
        self.unit = float(2 * squares.mean()) or 1.0
        self.squares = squares / self.unit
        self.across = centred.T * (-2 / self.unit)

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        centred = x - xp.asarray(self.mean)
        own = xp.sum(centred * centred, axis=1, keepdims=True) / self.unit
        return product(centred, self.across) + own + xp.asarray(self.squares)


class KernelPCA(Step):
    """PCA under the kernel exp(-gamma distance²) (Schölkopf, Smola and Müller, 1998).

    Without `gamma`, it is 1 over the mean squared distance between training spectra, which suits any scale.
    """

    name = "kernel_pca"
    new_channels = True
    components: Count = COMPONENTS
    gamma: Positive | None = None

    def learn(self, data: Dataset) -> None:
        from sklearn import decomposition

        x = data.at_most(LANDMARKS).x
        self.distances_ = _Distances(x)
        kernel = self._kernel(x)
        model = decomposition.KernelPCA(self.components, kernel="precomputed", eigen_solver="dense")
        model.fit(kernel)
        kept = model.eigenvalues_ > ROUNDING * len(x)
        directions = _oriented(model.eigenvectors_[:, kept] / np.sqrt(model.eigenvalues_[kept]))
        directions -= directions.mean(axis=0)  # which centres a new spectrum's kernel too
        self.scores_ = Affine.dense(directions, -kernel.mean(axis=0) @ directions)
        self.axis_ = _numbered(directions)

    def _kernel(self, x: Array) -> Array:
        xp = namespace(x)
        rate = 1.0 if self.gamma is None else self.gamma * self.distances_.unit
        return xp.exp(xp.maximum(self.distances_(x), 0.0) * -rate)

    def apply(self, x: Array) -> Array:
        return self.scores_(self._kernel(x))


class LLE(Step):
    """Locally linear embedding (Roweis and Saul, 2000).

    A spectrum gets the scores of its nearest training `neighbours`, with the weights that best reconstruct it.
    """

    name = "lle"
    new_channels = True
    components: Count = COMPONENTS
    neighbours: Annotated[int, Field(ge=1, le=100)] = 15

    def learn(self, data: Dataset) -> None:
        x = data.at_most(LANDMARKS).x
        # Repeated spectra are dropped, or rounding would decide which copy is the nearer.
        x = x[~np.tril(_Distances(x)(x) < ROUNDING, -1).any(axis=1)]
        n = len(x)
        self.distances_ = _Distances(x)
        self.count_ = max(min(self.neighbours, n - 1), 1)
        self.between_ = self.distances_(x)
        # scikit-learn gives the same embedding, but it solves row by row, which makes a search twice as slow.
        nearest, weights = self._barycentre(self.between_ + np.diag(np.full(n, 2 * self.between_.max())))
        residual = np.eye(n)
        residual[np.arange(n)[:, None], nearest] -= weights
        last = min(self.components, n - 1)
        _, vectors = eigh(residual.T @ residual, subset_by_index=(0, last), driver="evx")
        self.embedding_ = _oriented(vectors[:, 1:])
        self.axis_ = _numbered(self.embedding_)

    def _barycentre(self, distances: Array) -> tuple[Array, Array]:
        """Each row's nearest landmarks, and their weights: both [N, neighbours]."""
        xp = namespace(distances)
        k = self.count_
        nearest = sliced(xp.argsort(distances, axis=1), 0, k)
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
        nearest, weights = self._barycentre(self.distances_(x))
        scores = taken(xp.asarray(self.embedding_), nearest)
        return xp.sum(scores * xp.reshape(weights, (-1, self.count_, 1)), axis=1)
