"""Two guards that add a penalty to Q when a non-linear model is outside the range that it was trained on.

T² and Q of the raw spectrum bound how far it can move a linear model. But a step that divides by a small scale, or is
non-linear in another way, can turn a difference that they pass into any number. `ScaleGuard` checks what the steps
divide by, and `LinearityGuard` checks the prediction. Both give ratios to their limits.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.monitor.intervals import COVERAGE
from milkwatch.monitor.limits import limit
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, row_maxima
from milkwatch.numerics.gram import Principal, RidgePath
from milkwatch.pipelines.blend import Blend
from milkwatch.pipelines.views import Chain, folded_into, split, through
from milkwatch.steps import Step
from milkwatch.steps.base import TINY, Dividing, Scales
from milkwatch_edge.arrays import Floats, Mask

LOW_QUANTILE = 0.05  # the quantile of a scale that counts as ordinarily small
LEAST_MARGIN = 2.0  # a floor is at least this many times smaller than that quantile
LARGEST_RATIO = 1e3  # ratios stop here, so that a scale of zero gives a finite Q
FITTED_ROWS = 1000
FITTED_SAMPLES = 400
NEGLIGIBLE = 1e-3  # of a target's SD
GUARDS = "guards"  # the output that holds the ratios [N, k], for a transfer to judge them anew


@dataclass(frozen=True, eq=False)
class ScaleGuard:
    """The smallest scales that each step may divide by. Below its `floors` [k], a step magnifies noise.

    `held_out` [rows, 1] are the training rows' ratios.
    """

    floors: dict[Step, Floats]
    held_out: Floats

    @classmethod
    def of(cls, chains: Iterable[Chain], data: Dataset, splits: list[Mask], confidence: float) -> Self | None:
        """Set each step's floors from held-out rows. It returns None if no step of the fitted chains divides."""
        scales: Scales = {}
        for trunk in sorted((split(chain)[0] for chain in chains), key=len, reverse=True):
            if any(isinstance(step, Dividing) and step not in scales for step in trunk):
                through(trunk, data.x, scales)
        floors = {}
        worst = np.zeros((len(data), 1))
        for step, seen in scales.items():
            ratios = np.empty(worst.shape)
            for held in splits:
                ratios[held] = _ratio(_low(seen[~held]), seen[held])
            allowed = max(LEAST_MARGIN, limit(ratios[:, 0], len(np.unique(data.samples)), confidence))
            floors[step] = _low(seen) / allowed
            worst = np.maximum(worst, ratios / allowed)
        return cls(floors, worst) if floors else None

    def ratios(self, scales: Scales) -> Array:
        """[N, 1]: over 1 where any scale is under its floor."""
        seen = [scales[step] for step in self.floors]
        return _ratio(np.concatenate([*self.floors.values()]), namespace(seen[0]).concat(seen, axis=1))


def _low(scales: Floats) -> Floats:
    low: Floats = np.quantile(scales[:: len(scales) // FITTED_ROWS + 1], LOW_QUANTILE, axis=0)
    return low


def _ratio(floors: Floats, scales: Array) -> Array:
    xp = namespace(scales)
    return row_maxima(xp.asarray(floors) / xp.maximum(scales, xp.asarray(floors / LARGEST_RATIO + TINY)))


def linear_surrogate(blends: Sequence[Blend], data: Dataset) -> tuple[Affine, Floats]:
    """An affine map that approximates the blends' predictions, and its leave-one-out residuals [samples, targets].

    It has the linear members exactly. Ridge regression imitates the others on the spectra of `data`.
    """
    x = data.averaged().at_most(FITTED_SAMPLES).x
    principal = Principal(x)
    columns, offsets, residuals = zip(*(_linearised(blend, x, principal) for blend in blends), strict=True)
    return Affine.dense(np.column_stack(columns), np.array(offsets)), np.column_stack(residuals)


def _linearised(blend: Blend, x: Floats, principal: Principal) -> tuple[Floats, float, Floats]:
    non_linear = sum((m.weight * m.predict(x) for m in blend if not m.linear), np.zeros(len(x)))
    path = RidgePath(principal, non_linear)
    best = path.merit().argmax()
    coefficients = path.coefficients()[:, best]
    offset = path.mean - principal.mean @ coefficients
    for member in blend:
        if member.linear:
            folded = folded_into(split(member.steps)[1], member.regressor.projection_)
            coefficients = coefficients + member.weight * folded.matrix[:, 0]
            offset = offset + member.weight * folded.offset[0]
    return coefficients, offset, path.held_out[0][:, best]


@dataclass(frozen=True, eq=False)
class LinearityGuard:
    """The `limits` [targets] on how far predictions may depart from a linear `surrogate`, in the targets' units.

    `held_out` [rows, targets] are the training rows' ratios.
    """

    surrogate: Affine
    limits: Floats
    held_out: Floats

    @classmethod
    def of(
        cls, blends: Sequence[Blend], data: Dataset, departures: Floats, errors: Floats, confidence: float
    ) -> Self:
        """Set the limits from `departures` and `errors` [rows, targets] of searches that never saw the row.

        Those may have chosen more linear pipelines than `blends`, so the surrogate's own residuals count too.
        A departure no larger than the model's errors always passes, since it does no harm.
        """
        surrogate, residuals = linear_surrogate(blends, data)
        harmless = np.nanquantile(np.abs(errors), COVERAGE, axis=0)
        harmless = np.maximum(harmless, NEGLIGIBLE * np.nanstd(data.y, axis=0))
        samples = len(np.unique(data.samples))
        squares = [
            [limit(column**2, samples, confidence) for column in (seen / harmless).T]
            for seen in (departures, residuals)
        ]
        limits = harmless * np.sqrt(np.max(squares, axis=0).clip(1))
        return cls(surrogate, limits, departures / limits)

    def ratios(self, x: Array, values: Array) -> Array:
        """[N, targets]: beyond ±1 where a prediction in `values` is too far from the surrogate's."""
        return (values - self.surrogate(x)) / namespace(x).asarray(self.limits)


def q_penalty(ratios: Array) -> Array:
    """What ratios [N, k] add to Q, in Q limits: nothing up to 1, and beyond that their squares."""
    xp = namespace(ratios)
    squares = ratios * ratios
    return squares * xp.astype(squares > 1.0, xp.float64)


def with_guards(outputs: Mapping[str, Array], ratios: list[Array], q_limit: float) -> dict[str, Array]:
    """The outputs with the guards' `ratios`, and their penalty in Q. It belongs to no band, so all share it evenly."""
    if not ratios:
        return dict(outputs)
    joined = namespace(ratios[0]).concat(ratios, axis=1)
    return {**_penalised(outputs, joined, q_limit), GUARDS: joined}


def without_guards(outputs: Mapping[str, Array], q_limit: float) -> dict[str, Array]:
    """The outputs with the penalty of their guards, if they have any, taken out of Q again."""
    return _penalised(outputs, outputs[GUARDS], -q_limit) if GUARDS in outputs else dict(outputs)


def _penalised(outputs: Mapping[str, Array], ratios: Array, q_limit: float) -> dict[str, Array]:
    xp = namespace(ratios)
    penalty = xp.sum(q_penalty(ratios), axis=1, keepdims=True)
    q_bands = outputs["q_bands"] + penalty * (q_limit / outputs["q_bands"].shape[1])
    return {**outputs, "q": xp.sum(q_bands, axis=1), "q_bands": q_bands}
