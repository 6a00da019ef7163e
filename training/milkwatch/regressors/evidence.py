"""Bayesian linear regression in which each band of features has its own prior variance.

With z [n, p] scaled by the square roots of those variances, the coefficients have a standard normal prior,
in units of the noise. Both functions work on the smaller of z's two Gram matrices.
"""

import numpy as np
from scipy.linalg import blas, lapack

from milkwatch_edge.arrays import Floats, Indices, Mask

SIGNAL = 1e11  # the most signal to noise, in sums of squares, at which a Cholesky factor is still accurate
STRIDE = 1.5  # MacKay's update converges slowly; this power of it needs half the rounds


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
