"""The default regressors: ridge with a learned penalty for each band of the spectrum, alone or with a kernel."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack, solve_triangular

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds, units
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, product
from milkwatch.numerics.gram import Principal
from milkwatch.part import Count, Natural, Positive
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.kernels import gaussian
from milkwatch_edge.arrays import Floats, Indices, Mask

SIGNAL = 1e11  # the most signal to noise, in sums of squares, at which a Cholesky factor is still accurate
STRIDE = 1.5  # MacKay's update converges slowly; this power of it needs half the rounds
FOLDS = 3
POOLING = 0.15
PER_BAND = 10  # a band of more channels is reduced to this many principal components
CENTRES = 400  # the most training samples that a kernel keeps


def _factor(gram: Floats) -> Floats:
    """The lower Cholesky factor of gram + I. `gram` is overwritten, and only its upper triangle is read."""
    gram.flat[:: len(gram) + 1] += 1
    factor, failed = lapack.dpotrf(gram.T, lower=True, clean=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the Gram matrix is not positive definite")
    return np.asarray(factor)


def _whitener(gram: Floats) -> Floats:
    """W with W.T @ W = inverse(gram + I), lower triangular."""
    return np.asarray(lapack.dtrtri(_factor(gram), lower=True, overwrite_c=True)[0])


def band_variances(
    z: Floats, y: Floats, bands: Indices, start: Floats, rounds: int, pooling: float = 0.0
) -> tuple[Floats, float]:
    """Raise the evidence over the bands' variances by MacKay's (1992) fixed-point updates.

    `bands` [p] numbers each feature's band, and `pooling` is how much a band borrows from its two neighbours.
    Returns the variances [bands], and the log evidence before the last update.
    """
    z, y, freedom = z - z.mean(axis=0), y - y.mean(), len(y) - 1
    squares, total = np.bincount(bands, (z * z).sum(axis=0)), y @ y
    tall = len(z) > z.shape[1]
    gram, moments = (z.T @ z, y @ z) if tall else (z, y)
    variances, evidence = start, -np.inf
    for _ in range(rounds):
        scale = np.sqrt(variances)[bands]
        if tall:
            w = _whitener(gram * scale * scale[:, None])
            half, diagonal = w @ (moments * scale), np.diag(w)
            coefficients, misfit, used = half @ w, total - half @ half, 1 - np.einsum("ij,ij->j", w, w)
        else:
            scaled = (z * scale).T
            factor = _factor(blas.dsyrk(1.0, scaled, trans=1, lower=True).T)
            half, diagonal = blas.dtrsv(factor, y, lower=True), 1 / np.diag(factor)
            whitened = blas.dtrsm(1.0, factor, scaled, side=1, lower=True, trans_a=True, overwrite_b=True)
            coefficients, misfit = whitened @ half, half @ half
            used = np.einsum("ij,ij->i", whitened, whitened)
        noise = max(misfit, total / SIGNAL, 1e-300) / freedom
        evidence = np.log(diagonal).sum() - freedom / 2 * np.log(noise)
        found = _pooled(bands, coefficients**2 / noise, pooling)
        expected = _pooled(bands, np.maximum(used, 0), pooling)
        variances = variances * np.clip((found + 1e-12) / (expected + 1e-12), 1e-3, 1e3) ** STRIDE
        variances *= SIGNAL / max(SIGNAL, float(variances @ squares))
    return variances, float(evidence)


def _pooled(bands: Indices, values: Floats, pooling: float) -> Floats:
    return np.convolve(np.bincount(bands, values), [pooling, 1, pooling])[1:-1].astype(float)


def posterior(z: Floats, y: Floats, shares: Floats, units: Indices, held: Mask) -> tuple[Floats, Floats]:
    """The coefficients [p] from all rows, and the exact residuals of the rows `held` when each of `units` is left out.

    `z` is already scaled, and `shares` [n] weights the rows. The intercept is free.
    """
    root = np.sqrt(shares)
    z, y = z - np.average(z, axis=0, weights=shares), (y - np.average(y, weights=shares)) * root
    z *= root[:, None]
    # A feature for the intercept, with a prior so wide that it has no effect.
    z = np.column_stack([z, root * np.sqrt(max(np.einsum("ij,ij->", z, z), 1e8) / shares.sum())])
    tall = len(z) > z.shape[1]
    if tall:
        w = _whitener(z.T @ z)
        coefficients = (w @ (y @ z)) @ w
        fitted, factor = (y - z @ coefficients)[held], z[held] @ w.T  # I - hat = I - factor @ factor.T
    else:
        w = _whitener(z @ z.T)
        dual = (w @ y) @ w
        coefficients, fitted, factor = dual @ z, dual[held], w.T[held]  # I - hat = factor @ factor.T
    residuals = np.empty(len(fitted))
    for rows in _by_size(units[held]):
        f, e = factor[rows], fitted[rows][..., None]
        if tall and rows.shape[1] > z.shape[1]:  # Woodbury's identity, for a unit of more rows than features
            residuals[rows] = (e + f @ np.linalg.solve(np.eye(z.shape[1]) - f.mT @ f, f.mT @ e))[..., 0]
        else:
            spare = np.eye(rows.shape[1]) - f @ f.mT if tall else f @ f.mT
            residuals[rows] = np.linalg.solve(spare, e)[..., 0]
    return coefficients[:-1], residuals / root[held]


def _by_size(labels: Indices) -> list[Indices]:
    """The rows of each label, stacked as [labels, size] for each size that occurs."""
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)[labels[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


@dataclass(frozen=True, eq=False)
class Features:
    """The spectra as a few centred features for each band. `data.x` holds them, and `of` makes them."""

    of: Affine
    data: Dataset
    bands: Indices


@dataclass(frozen=True, eq=False)
class Tuning:
    """Band weights: for each fold, its held-out rows and the features' scales that were learned without them."""

    features: Features
    scales: list[tuple[Mask, Floats]]


def band_features(data: Dataset, count: int) -> Features:
    channels, sample = data.x.shape[1], data.at_most(1000).x
    edges = np.unique(np.arange(count + 1) * channels // count)
    blocks, features, mean = [], [], data.x.mean(axis=0)
    for start, stop in pairwise(edges):
        block = (
            np.eye(stop - start)
            if stop - start <= PER_BAND
            else Principal(sample[:, start:stop], PER_BAND).loadings(PER_BAND)
        )
        blocks.append(block if block.size else np.zeros((stop - start, 1)))
        features.append((data.x[:, start:stop] - mean[start:stop]) @ blocks[-1])
    bands = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    matrix = sparse.block_diag([sparse.coo_array(block) for block in blocks], format="csc")
    return Features(Affine.banded(matrix, -mean @ matrix), replace(data, x=np.hstack(features)), bands)


class BandRidge(Regressor):
    """Ridge regression with its own penalty for each of `bands` stretches of the axis, learned from the evidence.

    All start at `penalty`, and move for `rounds` rounds: with none this is plain ridge. The penalties are learned
    three times, each time without a third of the groups, and the three models are averaged. So `held_out_` [n] holds
    residuals of rows that neither the coefficients nor the penalties had seen.
    """

    name = "band_ridge"
    penalty: Positive = 1e-5
    bands: Count = 30
    rounds: Natural = 9

    def learn(self, data: Dataset) -> None:
        self.tune(data)

    def tune(self, data: Dataset) -> Tuning:
        """Fit, and return what a `band_kernel` can build on."""
        features = band_features(data, self.bands)
        data, means = features.data, features.data.averaged()
        start = np.full(features.bands[-1] + 1, 1 / (self.penalty * ((means.x**2).sum() or 1)))
        scales = []
        for held in folds(data, FOLDS if self.rounds else 1):
            variances = start
            if self.rounds:
                rest = data.take(~held).averaged()
                variances, _ = band_variances(
                    rest.x, rest.y[:, 0], features.bands, start, self.rounds, POOLING
                )
            scales.append((held, np.sqrt(variances)[features.bands]))
        self.held_out_, coefficients = np.empty(len(data)), np.zeros(data.x.shape[1])
        for held, scale in scales:
            fitted, self.held_out_[held] = posterior(
                data.x * scale, data.y[:, 0], data.shares(), units(data), held
            )
            coefficients += fitted * scale / len(scales)
        intercept = np.average(data.y[:, 0] - data.x @ coefficients, weights=data.shares())
        self.projection_ = features.of.then(Affine.dense(coefficients[:, None], intercept))
        return Tuning(features, scales)


@dataclass(frozen=True, eq=False)
class _Kernel:
    """A Gaussian kernel on `rotation`'s scores, as features whose inner products are the kernel (Nyström)."""

    rotation: Floats
    centres: Floats
    factor: Floats

    @classmethod
    def on(cls, sample: Floats, rotation: Floats) -> _Kernel:
        centres = sample @ rotation
        return cls(
            rotation, centres, np.linalg.cholesky(gaussian(centres, centres) + 1e-9 * np.eye(len(centres)))
        )

    def features(self, x: Floats) -> Floats:
        similarity = gaussian(x @ self.rotation, self.centres)
        features: Floats = solve_triangular(self.factor, similarity.T, lower=True, check_finite=False).T
        return features


class BandKernel(Regressor):
    """`band_ridge` plus a Gaussian kernel on the first `scores` principal components of the weighted spectra.

    The evidence sets the kernel's width and its share.
    """

    name = "band_kernel"
    linear = False
    penalty: Positive = 1e-5
    bands: Count = 30
    rounds: Natural = 9
    scores: Count = 20

    def learn(self, data: Dataset) -> None:
        self.bend(BandRidge(self.penalty, self.bands, self.rounds).tune(data))

    def bend(self, tuning: Tuning, least_gain: float = -np.inf) -> bool:
        """Fit on a `band_ridge`'s weights, unless the kernel adds less than `least_gain` to the log evidence."""
        data = tuning.features.data
        sample, y = data.averaged().at_most(CENTRES), data.y[:, 0]
        scale = np.sqrt(np.mean([scale**2 for _, scale in tuning.scales], axis=0))
        rotation, weighted = self._rotation(sample.x, scale), sample.x * scale
        one = np.zeros(len(scale), dtype=np.intp)
        kinds = np.concatenate([one, np.ones(len(sample), dtype=np.intp)])
        trials = []
        for sharpness in (0.05, 0.3, 1.5):
            z = np.hstack([weighted, _Kernel.on(sample.x, rotation * sharpness**0.5).factor])
            variances, evidence = band_variances(z, sample.y[:, 0], kinds, np.array([1, sharpness**-2]), 4)
            trials.append((evidence, sharpness**0.5, *np.sqrt(variances)))
        evidence, zoom, straight_share, curved_share = max(trials)
        if evidence - band_variances(weighted, sample.y[:, 0], one, np.ones(1), 3)[1] < least_gain:
            return False

        def solve(scale: Floats, held: Mask) -> tuple[_Kernel, Floats, Floats, Floats]:
            kernel = _Kernel.on(sample.x, self._rotation(sample.x, scale) * zoom)
            z = np.hstack([data.x * (scale * straight_share), kernel.features(data.x) * curved_share])
            return kernel, z, *posterior(z, y, data.shares(), units(data), held)

        self.held_out_ = np.empty(len(data))
        for held, fold_scale in tuning.scales:
            self.held_out_[held] = solve(fold_scale, held)[-1]
        kernel, z, fitted, _ = solve(scale, np.zeros(len(data), dtype=bool))
        slopes, heights = np.split(fitted, [len(scale)])
        matrix = np.column_stack([slopes * scale * straight_share, kernel.rotation])
        offset = np.zeros(matrix.shape[1])
        offset[0] = np.average(y - z @ fitted, weights=data.shares())
        self.projection_ = tuning.features.of.then(Affine.dense(matrix, offset))
        self.centres_ = kernel.centres
        self.heights_ = solve_triangular(kernel.factor.T, heights * curved_share)[:, None]
        return True

    def _rotation(self, x: Floats, scale: Floats) -> Floats:
        """Onto scores whose typical squared distance is 1. They are half whitened, so minor ones count too."""
        principal = Principal(x * scale, self.scores)
        rotation = (
            scale[:, None] * principal.loadings(self.scores) * principal.squares[: self.scores] ** -0.25
        )
        spread = np.median(((x @ rotation) ** 2).sum(axis=1))
        rotation /= np.sqrt(2 * spread) or 1
        return rotation

    def head(self, scores: Array) -> Array:
        return scores[:, :1] + product(gaussian(scores[:, 1:], self.centres_), self.heights_)
