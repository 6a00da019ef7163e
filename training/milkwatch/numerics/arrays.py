"""Arithmetic written once for two kinds of array: NumPy's in training, and ndonnx's when it is traced into a graph."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from milkwatch_edge.arrays import Floats

type Array = Any


def namespace(x: Array) -> Any:
    """The array API module that `x` belongs to."""
    return x.__array_namespace__()


def operators() -> Any:
    """The ONNX operators that ndonnx is built on. They are slow to import, and only an export needs them."""
    import spox.opset.ai.onnx.v21 as op

    return op


def product(x: Array, matrix: Floats) -> Array:
    """x @ matrix. ndonnx's own `@` wraps each product in a branch, which is slow both to build and to run."""
    if isinstance(x, np.ndarray):
        return x @ matrix
    op = operators()
    return namespace(x).asarray(op.matmul(x.unwrap_spox(), op.const(matrix)))


def sliced(x: Array, start: int, stop: int, axis: int = 1) -> Array:
    """A slice along one axis. ndonnx's own slices are slow to build."""
    if isinstance(x, np.ndarray):
        return x.swapaxes(0, axis)[start:stop].swapaxes(0, axis)
    op = operators()
    return namespace(x).asarray(op.slice(x.unwrap_spox(), *(op.const([v]) for v in (start, stop, axis))))


def row_means(x: Array) -> Array:
    """The means [N, 1] of x [N, p]. ndonnx's own mean counts the columns at every run."""
    if isinstance(x, np.ndarray):
        return x.mean(axis=1, keepdims=True)
    op = operators()
    return namespace(x).asarray(op.reduce_mean(x.unwrap_spox(), op.const([1])))


def row_maxima(x: Array) -> Array:
    """The maxima [N, 1] of x [N, p]; a NaN may be skipped. ndonnx's own maximum branches twice at every run."""
    if isinstance(x, np.ndarray):
        return x.max(axis=1, keepdims=True)
    op = operators()
    return namespace(x).asarray(op.reduce_max(x.unwrap_spox(), op.const([1])))


def padded(x: Array, before: int, after: int) -> Array:
    """x [N, p] with columns of zeros on either side."""
    if isinstance(x, np.ndarray):
        return np.pad(x, ((0, 0), (before, after)))
    op = operators()
    return namespace(x).asarray(op.pad(x.unwrap_spox(), op.const([0, before, 0, after])))


def taken(table: Array, indices: Array) -> Array:
    """table[indices], for indices of any shape."""
    if isinstance(table, np.ndarray):
        return table.take(indices, axis=0)
    return namespace(table).asarray(operators().gather(table.unwrap_spox(), indices.unwrap_spox()))


def solved(matrices: Array, vector: Floats) -> Array:
    """The solutions [N, k] of positive definite systems [N, k, k], of entries near 1, for one right side [k]."""
    if isinstance(matrices, np.ndarray):
        return np.linalg.solve(matrices, vector)
    xp = namespace(matrices)
    k = len(vector)
    rows = product(matrices, np.eye(k, k + 1)) + xp.asarray(np.outer(vector, np.eye(k + 1)[k]))
    for j, unit in enumerate(np.eye(k)):  # Gauss-Jordan elimination: ONNX has no solver
        row = sliced(rows, j, j + 1)
        rows = rows - (sliced(rows, j, j + 1, 2) - xp.asarray(unit[:, None])) * (
            row / sliced(row, j, j + 1, 2)
        )
    return xp.reshape(sliced(rows, k, k + 1, 2), (-1, k))


def repeated(advance: Callable[..., tuple[Array, ...]], state: tuple[Array, ...], most: int) -> list[Array]:
    """The state after `go_on, *state = advance(count, *state)` for count 0, 1... until `most` or not `go_on`.

    A graph holds `advance` once, in a Loop.
    """
    if isinstance(state[0], np.ndarray):
        reached = list(state)
        for count in range(most):
            go_on, *reached = advance(count, *reached)
            if not go_on:
                break
        return reached
    xp = namespace(state[0])
    op = operators()

    def body(count: Any, _go_on: Any, *carried: Any) -> list[Any]:
        go_on, *reached = (array.unwrap_spox() for array in advance(*map(xp.asarray, (count, *carried))))
        return [op.reshape(go_on, op.const([1])), *reached]

    initial = [array.unwrap_spox() for array in state]
    with warnings.catch_warnings():  # a Loop forgets the shapes of what it carries, which are restored below
        warnings.filterwarnings("ignore", "Output type .*Loop was not concrete")
        final = op.loop(op.const([most]), op.const([True]), initial, body=body)
    return [
        xp.asarray(op.reshape(var, op.const([-1, *array.shape[1:]])))
        for var, array in zip(final, state, strict=True)
    ]
