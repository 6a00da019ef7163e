"""A calibration as one float64 ONNX graph, with every affine step folded into what follows it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

import ndonnx as ndx
import numpy as np
import onnx

from milkwatch.calibration.fitting import Calibration
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array
from milkwatch.pipelines.blend import Blend
from milkwatch.pipelines.views import Chain, folded_into, split
from milkwatch.regressors import Regressor
from milkwatch.steps.base import Scales, applied
from milkwatch_edge.model.runner import INPUT


def graph(calibration: Calibration) -> onnx.ModelProto:
    x = ndx.argument(shape=("N", len(calibration.data.axis)), dtype=ndx.float64)
    outputs = calibration.outputs(x, folded, folded_projection)
    return ndx.build({INPUT: x}, outputs)


def _after(trunk: Chain, reached: dict[Chain, Array], scales: Scales | None) -> Array:
    """The spectra after a trunk. `reached` holds the trunks computed so far, the empty one at least."""
    if trunk not in reached:
        before, maps = split(trunk[:-1])
        z = _after(before, reached, scales)
        reached[trunk] = applied(trunk[-1], reduce(Affine.then, maps)(z) if maps else z, scales)
    return reached[trunk]


def folded_projection(steps: Chain, projection: Affine, x: Array, scales: Scales | None = None) -> Array:
    trunk, maps = split(steps)
    return folded_into(maps, projection)(_after(trunk, {(): x}, scales))


def folded(blends: Sequence[Blend], x: Array, scales: Scales | None = None) -> Array:
    """The blends' predictions [N, targets]. Each trunk is computed once, and its linear members are one matrix."""
    xp, after = x.__array_namespace__(), partial(_after, reached={(): x}, scales=scales)
    linear: dict[Chain, list[Affine]] = defaultdict(list)
    curved: list[tuple[Chain, Affine, Regressor, Affine]] = []
    for column, blend in zip(np.eye(len(blends)), blends, strict=True):
        for member in blend:
            trunk, maps = split(member.steps)
            projection = folded_into(maps, member.regressor.projection_)
            placed = Affine.dense(member.weight * column[None])
            if member.regressor.linear:
                linear[trunk].append(projection.then(placed))
            else:
                curved.append((trunk, projection, member.regressor, placed))
    terms = [
        Affine.dense(np.sum([m.matrix for m in maps], axis=0), np.sum([m.offset for m in maps], axis=0))(
            after(trunk)
        )
        for trunk, maps in linear.items()
    ]
    terms += [
        placed(regressor.head(projection(after(trunk)))) for trunk, projection, regressor, placed in curved
    ]
    return reduce(xp.add, terms)
