"""The default's regressors: ridge with a learned weight for each band of the spectrum, straight or curved."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds, units
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, product
from milkwatch.numerics.gram import Principal
from milkwatch.part import Count, Natural, Positive
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.evidence import band_variances, posterior
from milkwatch.regressors.kernels import gaussian
from milkwatch_edge.arrays import Floats, Indices, Mask

FOLDS = 3
POOLING = 0.15
PER_BAND = 10  # a band of more channels is reduced to this many principal components
CENTRES = 400  # the most training samples that a kernel keeps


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
