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
from milkwatch.steps.base import Scales, apply_step
from milkwatch_edge.model.runner import INPUT


def graph(calibration: Calibration) -> onnx.ModelProto:
    """The graph from raw spectra [N, channels] to the outputs of the model file."""
    x = ndx.argument(shape=("N", len(calibration.data.axis)), dtype=ndx.float64)
    outputs = calibration.outputs(x, folded, folded_projection)
    return ndx.build({INPUT: x}, outputs)


def _apply_trunk(trunk: Chain, computed: dict[Chain, Array], scales: Scales | None) -> Array:
    """The spectra after a trunk. `computed` holds the trunks computed so far, the empty one at least."""
    if trunk not in computed:
        before, maps = split(trunk[:-1])
        z = _apply_trunk(before, computed, scales)
        computed[trunk] = apply_step(trunk[-1], reduce(Affine.then, maps)(z) if maps else z, scales)
    return computed[trunk]


def folded_projection(steps: Chain, projection: Affine, x: Array, scales: Scales | None = None) -> Array:
    """Spectra x after the steps and the projection, with the affine steps at the end folded into the projection."""
    trunk, maps = split(steps)
    return folded_into(maps, projection)(_apply_trunk(trunk, {(): x}, scales))


def folded(blends: Sequence[Blend], x: Array, scales: Scales | None = None) -> Array:
    """The blends' predictions [N, targets]. Each trunk is computed once, and its linear members are one matrix."""
    after = partial(_apply_trunk, computed={(): x}, scales=scales)
    linear: dict[Chain, list[Affine]] = defaultdict(list)
    non_linear: list[tuple[Chain, Affine, Regressor, Affine]] = []
    for column, blend in zip(np.eye(len(blends)), blends, strict=True):
        for member in blend:
            trunk, maps = split(member.steps)
            projection = folded_into(maps, member.regressor.projection_)
            to_column = Affine.dense(member.weight * column[None])
            if member.regressor.linear:
                linear[trunk].append(projection.then(to_column))
            else:
                non_linear.append((trunk, projection, member.regressor, to_column))
    terms = []
    for trunk, maps in linear.items():
        matrix = np.sum([m.matrix for m in maps], axis=0)
        offset = np.sum([m.offset for m in maps], axis=0)
        terms.append(Affine.dense(matrix, offset)(after(trunk)))
    for trunk, projection, regressor, to_column in non_linear:
        terms.append(to_column(regressor.head(projection(after(trunk)))))
    return reduce(x.__array_namespace__().add, terms)
