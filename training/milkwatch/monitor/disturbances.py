"""Estimating, from each spectrum, what has disturbed the instrument and how far that has moved the predictions.

T² and Q weigh all directions alike, so they miss a small change in a direction that a prediction is keen on. Here
the training spectra are disturbed in simulation, and ridge regression learns to tell the disturbance from the milk.
Every estimate is linear in the spectrum, so together they cost one matrix product.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from milkwatch.data.dataset import Dataset
from milkwatch.data.disturbances import changes, usual_sizes
from milkwatch.monitor.limits import Subspace
from milkwatch.monitor.signatures import DILUENT
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch.numerics.gram import Principal, RidgePath
from milkwatch.pipelines.blend import Blend, predict
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.card import Disturbance

ROWS = 300  # clean ones, and as many disturbed
# One clean row in this many is disturbed. Its copy gives it away, so only the others' held-out errors count.
DISTURB_EVERY = 4
WAVES = 24  # cosines in a field along the axis; the k-th has 1/k of the amplitude
ERROR_WIDTHS = 8.0  # simulated disturbances move the keenest target by this many half-widths
NAMED_SIZE = 5.0  # those that are estimated by name are simulated at this many times their usual size
ERROR_SDS = 4.5  # an estimated error flags a reading beyond this many SDs, and beyond what was simulated
LEVEL_SDS = 3.0  # the same for an estimated gain or dilution, which rich and thin milk resemble
CONTAMINANT_SDS = 4.0
LEAST_GAIN = 0.1  # a smaller change of the signal is no fault in itself


@dataclass(frozen=True, eq=False)
class ErrorEstimates:
    """The error that each family of disturbances has caused in each target: `estimate` gives [N, families × targets].

    A family is a shift, blur, gain or baseline that varies smoothly along the axis. `sds` are the estimates' SDs on
    undisturbed spectra, and `widths` the half-widths of their targets' intervals.
    """

    estimate: Affine
    sds: Floats
    widths: Floats
    targets: int

    @classmethod
    def of(cls, blends: Sequence[Blend], data: Dataset, widths: Floats) -> Self:
        clean, x = _clean_rows(data)
        rng = np.random.default_rng(data.seed)
        numbers = np.arange(WAVES)[:, None]
        waves = np.cos(numbers * np.linspace(0, np.pi, x.shape[1])) / (1 + numbers)
        before = predict(blends, x)
        sizes = usual_sizes(data.axis)
        fits = []
        for family, change in changes(x, data.axis).items():
            disturbance = sizes[family] * change * (rng.standard_normal((len(x), WAVES)) @ waves)
            errors = np.nan_to_num(predict(blends, x + disturbance) - before, posinf=0, neginf=0)
            factor = ERROR_WIDTHS / max(np.sqrt(np.mean((errors / widths) ** 2, axis=0)).max(), 1e-2)
            fits.append(_regress(clean, factor * disturbance, factor * errors))
        matrices, held_out = zip(*fits, strict=True)
        sds = np.sqrt(np.mean(np.hstack(held_out) ** 2, axis=0)).clip(1e-12)
        estimate = _centred(np.hstack(matrices), clean)
        return cls(estimate, sds, np.tile(widths, len(fits)), len(widths))

    def outputs(self, x: Array) -> tuple[Array, Array, Array]:
        """The estimated errors, what they add to the squared half-widths [N, targets], and their guards' ratios.

        Noise beyond a half-width is taken out first: it is milk that looks like the disturbance.
        """
        xp = namespace(x)
        errors = self.estimate(x)
        to_targets = np.tile(np.eye(self.targets), (len(self.sds) // self.targets, 1))
        noise = np.maximum(self.sds**2 - self.widths**2, 0)
        squares = xp.maximum(errors * errors - xp.asarray(noise), xp.asarray(0.0))
        limits = np.maximum(ERROR_SDS * self.sds, ERROR_WIDTHS * self.widths)
        return errors, product(squares, to_targets), errors / xp.asarray(limits)


@dataclass(frozen=True, eq=False)
class SizeEstimates:
    """The size of each named disturbance, [N, kinds]. `match` projects the monitor's residuals on each one's own."""

    kinds: tuple[Disturbance, ...]
    estimate: Affine
    match: Floats

    @classmethod
    def of(cls, data: Dataset, subspace: Subspace, signatures: Mapping[str, Floats]) -> Self:
        """`signatures` has what one unit of each contaminant adds to a spectrum, and perhaps the DILUENT itself."""
        clean, x = _clean_rows(data)
        named = changes(x, data.axis)
        sizes = {name: NAMED_SIZE * size for name, size in usual_sizes(data.axis).items()}
        named["tilt"] = x * (2 * (data.axis - data.axis.min()) / np.ptp(data.axis) - 1)
        sizes["tilt"] = sizes["gain"]
        if DILUENT in signatures:
            named[DILUENT] = signatures[DILUENT] - x
            sizes[DILUENT] = sizes["gain"]
        contaminants = [name for name in signatures if name != DILUENT]
        for name in contaminants:  # as large as the simulated change of gain
            named[name] = np.broadcast_to(signatures[name], x.shape)
            sizes[name] = sizes["gain"] * np.linalg.norm(x[0]) / np.linalg.norm(signatures[name])

        # Each row has one disturbance, so each estimate also learns to ignore the others.
        rows = np.arange(len(x))
        chosen = np.random.default_rng(data.seed).permutation(len(x)) % len(named)
        amounts = np.eye(len(named))[chosen] * list(sizes.values()) * ((-1.0) ** rows)[:, None]
        disturbance = sum(amounts[:, [k]] * change for k, change in enumerate(named.values()))
        matrix, held_out = _regress(clean, np.asarray(disturbance), amounts)
        sds = np.quantile(np.abs(held_out), 0.9, axis=0) / ndtri(0.95)  # a few extreme samples do not count
        means = np.array([change.mean(axis=0) for change in named.values()])
        responses = np.maximum(np.einsum("kp,pk->k", means, matrix), 1e-6)  # ridge shrinks them below 1

        kinds = []
        for name, sd in zip(named, (sds / responses).clip(1e-12).tolist(), strict=True):
            limits = {"gain": max(LEVEL_SDS * sd, LEAST_GAIN), DILUENT: LEVEL_SDS * sd}
            limit = CONTAMINANT_SDS * sd if name in contaminants else limits.get(name)
            kinds.append(Disturbance(name=name, contaminant=name in contaminants, sd=sd, limit=limit))
        centre = clean.mean(axis=0, keepdims=True)
        directions = subspace.parts(centre + means)[1] - subspace.parts(centre)[1]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-300)
        return cls(tuple(kinds), _centred(matrix / responses, clean), directions.T)

    def ratios(self, sizes: Array) -> Array:
        """[N, kinds with a limit]: beyond ±1 where a size flags the reading."""
        xp = namespace(sizes)
        sizes = xp.maximum(
            sizes, xp.asarray(np.array([0 if kind.is_added else -np.inf for kind in self.kinds]))
        )
        limits = np.array([kind.limit or np.inf for kind in self.kinds])
        return product(sizes, np.diag(1 / limits)[:, np.isfinite(limits)])


def _clean_rows(data: Dataset) -> tuple[Floats, Floats]:
    """One scan of each sample, up to ROWS; and those of them that are disturbed, repeated to make ROWS."""
    clean = data.take(np.unique(data.samples, return_index=True)[1]).at_most(ROWS).x
    return clean, np.resize(clean[::DISTURB_EVERY], (ROWS, clean.shape[1]))


def _centred(matrix: Floats, clean: Floats) -> Affine:
    return Affine.dense(matrix, -clean.mean(axis=0) @ matrix)


def _regress(clean: Floats, disturbances: Floats, wanted: Floats) -> tuple[Floats, Floats]:
    """Coefficients [p, k] that give `wanted` [m, k] for `disturbances` [m, p], and a constant for `clean` [n, p].

    Also gives their leave-one-out errors [rows, k] on the clean rows that were not disturbed.
    """
    level = np.sqrt(np.mean(clean**2, axis=0))
    level += np.mean(level) / 20  # a channel counts by its relative change, unless it is nearly dark
    balance = np.sqrt(len(clean) / len(disturbances))
    rows = np.vstack([clean - clean.mean(axis=0), balance * disturbances]) / level
    # The clean rows get an intercept of their own, or each could be told from the others, which sum to zero with it.
    is_clean = np.arange(len(rows)) < len(clean)
    principal = Principal(np.column_stack([rows, is_clean * np.linalg.norm(rows) / np.sqrt(len(rows))]))
    weights, held_out = [], []
    for column in wanted.T:
        path = RidgePath(principal, np.concatenate([np.zeros(len(clean)), balance * column]))
        best = path.merit().argmax()
        weights.append(np.sqrt(principal.squares) * path.along[:, 0] * path.inverse[:, best])
        held_out.append(np.delete(path.held_out[0][is_clean, best], np.s_[::DISTURB_EVERY]))
    return principal.loadings()[:-1] @ np.column_stack(weights) / level[:, None], np.column_stack(held_out)
