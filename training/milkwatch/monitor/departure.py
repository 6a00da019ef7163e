"""How far a prediction may depart from that of a linear stand-in, which T² and Q do bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.monitor.intervals import COVERAGE
from milkwatch.monitor.limits import limit
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace
from milkwatch.numerics.gram import Principal, RidgePath
from milkwatch.pipelines.blend import Blend
from milkwatch.pipelines.views import folded_into, split
from milkwatch_edge.arrays import Floats

FITTED_SAMPLES = 400
NEGLIGIBLE = 1e-3  # of a target's SD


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
