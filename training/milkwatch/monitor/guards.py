"""What the monitor adds to Q for a model that is not linear.

T² and Q of the raw spectrum bound how far it can move a linear model. They bound no other: a step that divides by a
small scale, or bends, or clips, can turn a difference that they pass into any number. Two guards see that. `Floors`
watch what the steps divide by, and `Departure` watches the prediction, whatever made it. Both give ratios to limits.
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

LOW = 0.05  # the quantile of a scale that counts as ordinarily small
HARMLESS = 2.0  # a step may always magnify this many times more than it does there
MOST = 1e3  # ratios stop here, so that a scale of zero gives a finite Q
FITTED_ROWS = 1000
FITTED_SAMPLES = 400
NEGLIGIBLE = 1e-3  # of a target's SD
GUARDS = "guards"  # the output that holds the ratios [N, k], for a transfer to judge them anew


@dataclass(frozen=True, eq=False)
class Floors:
    """The `least` [k] that each step's scales may be, and each training row's ratio `held_out` [rows, 1]."""

    least: dict[Step, Floats]
    held_out: Floats

    @classmethod
    def of(cls, chains: Iterable[Chain], data: Dataset, splits: list[Mask], confidence: float) -> Self | None:
        """None if no step of the fitted chains divides. Each step's floors are set from held-out rows."""
        scales: Scales = {}
        for trunk in sorted((split(chain)[0] for chain in chains), key=len, reverse=True):
            if any(isinstance(step, Dividing) and step not in scales for step in trunk):
                through(trunk, data.x, scales)
        least, worst = {}, np.zeros((len(data), 1))
        for step, seen in scales.items():
            ratios = np.empty(worst.shape)
            for held in splits:
                ratios[held] = _ratio(_low(seen[~held]), seen[held])
            allowed = max(HARMLESS, limit(ratios[:, 0], len(np.unique(data.samples)), confidence))
            least[step], worst = _low(seen) / allowed, np.maximum(worst, ratios / allowed)
        return cls(least, worst) if least else None

    def ratios(self, scales: Scales) -> Array:
        """[N, 1]: over 1 where any scale is under its floor."""
        seen = [scales[step] for step in self.least]
        return _ratio(np.concatenate([*self.least.values()]), namespace(seen[0]).concat(seen, axis=1))


def _low(scales: Floats) -> Floats:
    low: Floats = np.quantile(scales[:: len(scales) // FITTED_ROWS + 1], LOW, axis=0)
    return low


def _ratio(least: Floats, scales: Array) -> Array:
    xp = namespace(scales)
    return row_maxima(xp.asarray(least) / xp.maximum(scales, xp.asarray(least / MOST + TINY)))


def stand_in(blends: Sequence[Blend], data: Dataset) -> tuple[Affine, Floats]:
    """The affine map from spectra to about the blends' predictions, and its leave-one-out misfits [samples, targets].

    It has the linear members exactly. Ridge regression imitates the others on the spectra of `data`.
    """
    x = data.averaged().at_most(FITTED_SAMPLES).x
    principal, columns, offsets, misfits = Principal(x), [], [], []
    for blend in blends:
        curved = sum((m.weight * m.predict(x) for m in blend if not m.linear), np.zeros(len(x)))
        path = RidgePath(principal, curved)
        best = path.merit().argmax()
        column = path.coefficients()[:, best]
        offset = path.mean - principal.mean @ column
        for member in (member for member in blend if member.linear):
            line = folded_into(split(member.steps)[1], member.regressor.projection_)
            column = column + member.weight * line.matrix[:, 0]
            offset = offset + member.weight * line.offset[0]
        columns.append(column)
        offsets.append(offset)
        misfits.append(path.held_out[0][:, best])
    return Affine.dense(np.column_stack(columns), np.array(offsets)), np.column_stack(misfits)


@dataclass(frozen=True, eq=False)
class Departure:
    """`line` is the stand-in, and `limits` [targets] are how far predictions may be from it, in their own units.

    `held_out` [rows, targets] are the training rows' ratios.
    """

    line: Affine
    limits: Floats
    held_out: Floats

    @classmethod
    def of(
        cls, blends: Sequence[Blend], data: Dataset, departures: Floats, errors: Floats, confidence: float
    ) -> Self:
        """`departures` and `errors` [rows, targets] are from searches that never saw the row.

        Those may have chosen straighter pipelines than `blends`, whose own misfits therefore count too. A departure
        no larger than the model's errors always passes, since it does no harm.
        """
        line, misfits = stand_in(blends, data)
        harmless = np.nanquantile(np.abs(errors), COVERAGE, axis=0)
        harmless = np.maximum(harmless, NEGLIGIBLE * np.nanstd(data.y, axis=0))
        samples = len(np.unique(data.samples))
        squares = [
            [limit(column**2, samples, confidence) for column in (seen / harmless).T]
            for seen in (departures, misfits)
        ]
        limits = harmless * np.sqrt(np.max(squares, axis=0).clip(1))
        return cls(line, limits, departures / limits)

    def ratios(self, x: Array, values: Array) -> Array:
        """[N, targets]: beyond ±1 where a prediction in `values` is too far from the stand-in's."""
        return (values - self.line(x)) / namespace(x).asarray(self.limits)


def charges(ratios: Array) -> Array:
    """What ratios [N, k] add to Q, in Q limits: nothing up to 1, and beyond that their squares."""
    xp, squares = namespace(ratios), ratios * ratios
    return squares * xp.astype(squares > 1.0, xp.float64)


def charged(outputs: Mapping[str, Array], ratios: list[Array], q_limit: float) -> dict[str, Array]:
    """The outputs with the `ratios`, and their charges in Q. Those belong to no band, so all share them evenly."""
    if not ratios:
        return dict(outputs)
    xp, bands = namespace(ratios[0]), outputs["q_bands"].shape[1]
    joined = xp.concat(ratios, axis=1)
    owed = xp.sum(charges(joined), axis=1, keepdims=True)
    q_bands = outputs["q_bands"] + owed * (q_limit / bands)
    return {**outputs, "q": xp.sum(q_bands, axis=1), "q_bands": q_bands, GUARDS: joined}
