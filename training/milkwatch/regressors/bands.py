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

MAX_SNR = 1e11  # the most signal to noise, in sums of squares, at which a Cholesky factor is still accurate
OVERRELAXATION = 1.5  # MacKay's update converges slowly; raised to this power, it needs half the rounds
FOLDS = 3
POOLING = 0.15  # how much of its neighbours' evidence a band shares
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
    z: Floats, y: Floats, bands: Indices, start: Floats, *, rounds: int, pooling: float = 0.0
) -> tuple[Floats, float]:
    """Fit a prior variance to each band of the features z [n, p], by MacKay's (1992) updates of the evidence.

    `bands` [p] numbers each feature's band, and `pooling` is how much a band borrows from its two neighbours.
    Returns the variances [bands], and the log evidence before the last update.
    """
    z, y = z - z.mean(axis=0), y - y.mean()
    squares = np.bincount(bands, (z * z).sum(axis=0))
    total = y @ y
    tall = len(z) > z.shape[1]  # the smaller of the two Gram matrices is used
    gram, moments = (z.T @ z, y @ z) if tall else (z, y)
    variances = start
    evidence = -np.inf
    for _ in range(rounds):
        scale = np.sqrt(variances)[bands]
        if tall:
            w = _whitener(gram * scale * scale[:, None])
            half = w @ (moments * scale)
            diagonal = np.diag(w)
            coefficients = half @ w
            squared_error = total - half @ half
            used = 1 - np.einsum("ij,ij->j", w, w)
        else:
            scaled = (z * scale).T
            factor = _factor(blas.dsyrk(1.0, scaled, trans=1, lower=True).T)
            half = blas.dtrsv(factor, y, lower=True)
            diagonal = 1 / np.diag(factor)
            whitened = blas.dtrsm(1.0, factor, scaled, side=1, lower=True, trans_a=True, overwrite_b=True)
            coefficients = whitened @ half
            squared_error = half @ half
            used = np.einsum("ij,ij->i", whitened, whitened)
        noise = max(squared_error, total / MAX_SNR, 1e-300) / (len(y) - 1)
        evidence = np.log(diagonal).sum() - (len(y) - 1) / 2 * np.log(noise)
        found = _pooled(bands, coefficients**2 / noise, pooling)
        expected = _pooled(bands, np.maximum(used, 0), pooling)
        variances = variances * np.clip((found + 1e-12) / (expected + 1e-12), 1e-3, 1e3) ** OVERRELAXATION
        variances *= MAX_SNR / max(MAX_SNR, float(variances @ squares))
    return variances, float(evidence)


def _pooled(bands: Indices, values: Floats, pooling: float) -> Floats:
    return np.convolve(np.bincount(bands, values), [pooling, 1, pooling])[1:-1].astype(float)


def posterior(z: Floats, y: Floats, *, shares: Floats, units: Indices, held: Mask) -> tuple[Floats, Floats]:
    """The coefficients [p] from all rows, and the exact residuals of the rows `held` when each of `units` is left out.

    `z` [n, p] is scaled by the prior SDs, in units of the noise. `shares` [n] weights the rows. The intercept is free.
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
        errors = (y - z @ coefficients)[held]
        factor = z[held] @ w.T  # I - hat = I - factor @ factor.T
    else:
        w = _whitener(z @ z.T)
        dual = (w @ y) @ w
        coefficients = dual @ z
        errors = dual[held]
        factor = w.T[held]  # I - hat = factor @ factor.T
    residuals = np.empty(len(errors))
    for rows in _by_size(units[held]):
        f, e = factor[rows], errors[rows][..., None]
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
    """The spectra as a few centred features for each band. `data.x` holds them, and `projection` makes them."""

    projection: Affine
    data: Dataset
    bands: Indices


@dataclass(frozen=True, eq=False)
class BandWeights:
    """For each fold, its held-out rows and the features' scales that were learned without them."""

    features: Features
    scales: list[tuple[Mask, Floats]]


def band_features(data: Dataset, count: int) -> Features:
    """Cut the channels into `count` equal bands, and reduce each to at most PER_BAND features."""
    sample = data.at_most(1000).x
    mean = data.x.mean(axis=0)
    edges = np.unique(np.arange(count + 1) * len(mean) // count)
    blocks, features = [], []
    for start, stop in pairwise(edges):
        width = stop - start
        block = np.eye(width) if width <= PER_BAND else Principal(sample[:, start:stop], PER_BAND).loadings()
        blocks.append(block if block.size else np.zeros((width, 1)))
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
        self.fit_band_weights(data)

    def fit_band_weights(self, data: Dataset) -> BandWeights:
        """Fit, and return what a `band_kernel` can build on."""
        features = band_features(data, self.bands)
        data = features.data
        start = np.full(features.bands[-1] + 1, 1 / (self.penalty * ((data.averaged().x ** 2).sum() or 1)))
        scales = []
        for held in folds(data, FOLDS if self.rounds else 1):
            variances = start
            if self.rounds:
                rest = data.take(~held).averaged()
                variances, _ = band_variances(
                    rest.x, rest.y[:, 0], features.bands, start, rounds=self.rounds, pooling=POOLING
                )
            scales.append((held, np.sqrt(variances)[features.bands]))
        self.held_out_ = np.empty(len(data))
        coefficients = np.zeros(data.x.shape[1])
        for held, scale in scales:
            fitted, self.held_out_[held] = posterior(
                data.x * scale, data.y[:, 0], shares=data.shares(), units=units(data), held=held
            )
            coefficients += fitted * scale / len(scales)
        intercept = np.average(data.y[:, 0] - data.x @ coefficients, weights=data.shares())
        self.projection_ = features.projection.then(Affine.dense(coefficients[:, None], intercept))
        return BandWeights(features, scales)


@dataclass(frozen=True, eq=False)
class _Kernel:
    """A Gaussian kernel on `rotation`'s scores, as features whose inner products are the kernel (Nyström)."""

    rotation: Floats
    centres: Floats
    factor: Floats

    @classmethod
    def on(cls, sample: Floats, rotation: Floats) -> _Kernel:
        centres = sample @ rotation
        factor = np.linalg.cholesky(gaussian(centres, centres) + 1e-9 * np.eye(len(centres)))
        return cls(rotation, centres, factor)

    def features(self, x: Floats) -> Floats:
        similarity = gaussian(x @ self.rotation, self.centres)
        return np.asarray(solve_triangular(self.factor, similarity.T, lower=True, check_finite=False).T)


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
        self.fit_kernel(BandRidge(self.penalty, self.bands, self.rounds).fit_band_weights(data))

    def fit_kernel(self, weights: BandWeights, least_gain: float = -np.inf) -> bool:
        """Fit on a `band_ridge`'s weights. Returns False if the kernel adds under `least_gain` to the log evidence."""
        data = weights.features.data
        sample = data.averaged().at_most(CENTRES)
        y = data.y[:, 0]
        scale = np.sqrt(np.mean([scale**2 for _, scale in weights.scales], axis=0))
        rotation = self._rotation(sample.x, scale)
        weighted = sample.x * scale
        one_band = np.zeros(len(scale), dtype=np.intp)
        two_bands = np.concatenate([one_band, np.ones(len(sample), dtype=np.intp)])
        trials = []
        for gamma in (0.05, 0.3, 1.5):
            z = np.hstack([weighted, _Kernel.on(sample.x, rotation * gamma**0.5).factor])
            start = np.array([1, gamma**-2])
            variances, evidence = band_variances(z, sample.y[:, 0], two_bands, start, rounds=4)
            trials.append((evidence, gamma**0.5, *np.sqrt(variances)))
        evidence, root_gamma, linear_sd, kernel_sd = max(trials)
        _, without_kernel = band_variances(weighted, sample.y[:, 0], one_band, np.ones(1), rounds=3)
        if evidence - without_kernel < least_gain:
            return False

        def solve(scale: Floats, held: Mask) -> tuple[_Kernel, Floats, Floats, Floats]:
            kernel = _Kernel.on(sample.x, self._rotation(sample.x, scale) * root_gamma)
            z = np.hstack([data.x * (scale * linear_sd), kernel.features(data.x) * kernel_sd])
            return kernel, z, *posterior(z, y, shares=data.shares(), units=units(data), held=held)

        self.held_out_ = np.empty(len(data))
        for held, fold_scale in weights.scales:
            self.held_out_[held] = solve(fold_scale, held)[-1]
        kernel, z, fitted, _ = solve(scale, np.zeros(len(data), dtype=bool))
        slopes, dual = np.split(fitted, [len(scale)])
        matrix = np.column_stack([slopes * scale * linear_sd, kernel.rotation])
        offset = np.zeros(matrix.shape[1])
        offset[0] = np.average(y - z @ fitted, weights=data.shares())
        self.projection_ = weights.features.projection.then(Affine.dense(matrix, offset))
        self.centres_ = kernel.centres
        self.dual_ = solve_triangular(kernel.factor.T, dual * kernel_sd)[:, None]
        return True

    def _rotation(self, x: Floats, scale: Floats) -> Floats:
        """The map to scores whose typical squared distance is 1. They are half whitened, so minor ones count too."""
        principal = Principal(x * scale, self.scores)
        rotation = scale[:, None] * principal.loadings() * principal.squares**-0.25
        spread = np.median(((x @ rotation) ** 2).sum(axis=1))
        rotation /= np.sqrt(2 * spread) or 1
        return rotation

    def head(self, scores: Array) -> Array:
        return scores[:, :1] + product(gaussian(scores[:, 1:], self.centres_), self.dual_)
