"""A calibration as one float64 ONNX graph, with every affine step folded into what follows it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

import ndonnx as ndx
import numpy as np
import onnx

from milkwatch.affine import Affine
from milkwatch.arrays import Array
from milkwatch.blend import Blend
from milkwatch.calibration import Calibration
from milkwatch.regressors import Regressor
from milkwatch.steps import AffineStep
from milkwatch.views import Chain
from milkwatch_edge.model import INPUT


def graph(calibration: Calibration) -> onnx.ModelProto:
    x = ndx.argument(shape=("N", len(calibration.data.axis)), dtype=ndx.float64)
    outputs = calibration.outputs(x, folded, folded_projection)
    return ndx.build({INPUT: x}, outputs)


def _split(steps: Chain) -> tuple[Chain, list[Affine]]:
    """The trunk, which ends with the last step that is not affine, and the maps after it."""
    tail: list[Affine] = []
    while steps and isinstance(steps[-1], AffineStep):
        tail.insert(0, steps[-1].affine_)
        steps = steps[:-1]
    return steps, tail


def _folded_into(maps: list[Affine], projection: Affine) -> Affine:
    return reduce(lambda later, earlier: earlier.then(later), reversed(maps), projection)


def _after(trunk: Chain, reached: dict[Chain, Array]) -> Array:
    """The spectra after a trunk. `reached` holds the trunks computed so far, the empty one at least."""
    if trunk not in reached:
        before, maps = _split(trunk[:-1])
        z = _after(before, reached)
        reached[trunk] = trunk[-1].apply(reduce(Affine.then, maps)(z) if maps else z)
    return reached[trunk]


def folded_projection(steps: Chain, projection: Affine, x: Array) -> Array:
    trunk, maps = _split(steps)
    return _folded_into(maps, projection)(_after(trunk, {(): x}))


def folded(blends: Sequence[Blend], x: Array) -> Array:
    """The blends' predictions [N, targets]. Each trunk is computed once, and its linear members are one matrix."""
    xp, after = x.__array_namespace__(), partial(_after, reached={(): x})
    linear: dict[Chain, list[Affine]] = defaultdict(list)
    curved: list[tuple[Chain, Affine, Regressor, Affine]] = []
    for column, blend in zip(np.eye(len(blends)), blends, strict=True):
        for member in blend:
            trunk, maps = _split(member.steps)
            projection = _folded_into(maps, member.regressor.projection_)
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
