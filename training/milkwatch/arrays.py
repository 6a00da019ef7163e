"""Arithmetic written once for two kinds of array: NumPy's in training, and ndonnx's when it is traced into a graph."""

from typing import Any, TypeAlias

import numpy as np

from milkwatch_edge.axis import Floats

Array: TypeAlias = Any


def namespace(x: Array) -> Any:
    """The array API module that `x` belongs to."""
    return x.__array_namespace__()


def product(x: Array, matrix: Floats) -> Array:
    """x @ matrix. ndonnx's own `@` wraps each product in a branch, which is slow both to build and to run."""
    if isinstance(x, np.ndarray):
        return x @ matrix
    import spox.opset.ai.onnx.v17 as op

    return namespace(x).asarray(op.matmul(x.unwrap_spox(), op.const(matrix)))
