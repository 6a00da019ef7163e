"""Whittaker's smoother: the z that minimises sum(w (x - z)²) + smoothness sum((second difference of z)²).

Its equations have five diagonals. LAPACK solves them in training. ONNX has no solver, so a graph gets cyclic
reduction, in a few batched operations for each halving of the spectrum.
"""

from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.linalg import solveh_banded

from milkwatch.arrays import Array, namespace, operators, padded, part
from milkwatch.dataset import Mask
from milkwatch.steps.base import TINY
from milkwatch_edge.axis import Floats


@dataclass(frozen=True, eq=False)
class Whittaker:
    """`bends` [p] marks the channels on which a second difference is centred: those inside a run."""

    smoothness: float
    bends: Mask

    def improved(self, z: Array, x: Array, weights: Array) -> Array:
        """The smooth of x under these weights, as a correction to the guess z. All are [N, p].

        The equations are ill-conditioned, and a solver's error is in proportion to what it solves for.
        """
        xp = namespace(x)
        stiffness = xp.asarray(self.smoothness * self.bends)
        right = weights * (x - z) - self._curvature(self._curvature(z) * stiffness)
        if isinstance(x, np.ndarray):
            return z + self._by_lapack(weights, right)
        return z + xp.asarray(self._by_reduction(weights.unwrap_spox(), right.unwrap_spox()))

    def _curvature(self, z: Array) -> Array:
        """Differences of differences, which lose no digits of a smooth z."""
        p, wide = len(self.bends), padded(z, 1, 1)
        return (part(wide, 2, p + 2) - z) - (z - part(wide, 0, p))

    def _by_lapack(self, weights: Floats, right: Floats) -> Floats:
        """All rows as one banded system."""
        stiffness = np.pad(self.smoothness * self.bends, 1)
        before, here, after = stiffness[:-2], stiffness[1:-1], stiffness[2:]
        bands = np.tile(
            np.column_stack([before + 4 * here + after, -2 * (here + after), after]), (len(right), 1)
        )
        bands[:, 0] += weights.ravel()
        solution: Any = solveh_banded(
            bands.T, right.ravel(), overwrite_ab=True, lower=True, check_finite=False
        )
        return np.asarray(solution).reshape(right.shape)

    def _by_reduction(self, weights: Any, right: Any) -> Any:
        """The same in ONNX operators.

        The channels are taken in pairs. A link holds the terms that join one pair to the next, as four equations
        [4, 5] whose last column is the right side. Two links merge into one by eliminating the pair they share,
        until one link spans the spectrum. Its ends are pairs of zeros outside the spectrum, and from those the
        eliminated pairs are recovered in reverse.
        """
        op, p = operators(), len(self.bends)
        count = (p + 1) // 2 + 1

        @cache
        def integers(*values: int) -> Any:
            return op.const(values)

        def shaped(var: Any, *shape: int) -> Any:
            return op.reshape(var, integers(-1, *shape))

        def cut(var: Any, start: int, stop: int) -> Any:
            return op.slice(var, integers(start), integers(stop), integers(1))

        def extended(var: Any, zeros: int) -> Any:
            return op.pad(var, integers(0, 0, 0, zeros))

        own, bending, merging, splitting, tiny = map(
            op.const, (_OWN, self.smoothness * _BENDING, _MERGING, _SPLITTING, np.array(TINY))
        )
        pairs = [shaped(extended(var, 2 * count - p), count, 2) for var in (weights, right)]
        bends = op.cast(op.const(np.pad(self.bends, (1, 2 * count - p - 1)).reshape(count, 2)), to=np.float64)
        links, eliminated = op.add(op.matmul(op.concat(pairs, axis=2), own), op.matmul(bends, bending)), []
        while count > 1:
            if count % 2:
                links = extended(shaped(links, 20 * count), 20)
            merged = op.matmul(shaped(links, 40), merging)
            first, second, adjugate, row, column, outer = (
                shaped(cut(merged, *place), *shape) for place, shape in _BLOCKS
            )
            determinant = op.add(op.matmul(first, second), tiny)  # a pair of padding has no equations
            shared = op.div(op.matmul(adjugate, row), determinant)
            links = op.sub(outer, op.matmul(column, shared))
            eliminated.append((count, shared))
            count = (count + 1) // 2
        ends = op.tile(op.const([0, 0, 0, 0, -1], np.float64), op.shape(weights, end=1))
        for count, shared in reversed(eliminated):
            ends = shaped(ends, 5, 1)
            ends = op.matmul(shaped(op.concat([ends, op.matmul(shared, ends)], axis=1), 7), splitting)
            if count % 2:
                ends = cut(shaped(ends, 5 * (count + 1)), 0, 5 * count)
        return cut(shaped(cut(shaped(ends, 5), 2, 4), 2 * count), 0, p)


def _link_terms() -> tuple[Floats, Floats]:
    """What a flattened link gets from its second pair's weights and right sides, and from its two bends."""
    own, bending = np.zeros((4, 4, 5)), np.zeros((2, 4, 5))
    own[[0, 1, 2, 3], [2, 3, 2, 3], [2, 3, 4, 4]] = 1
    bending[0, :3, :3] = bending[1, 1:, 1:4] = np.outer([1, -2, 1], [1, -2, 1])
    return own.reshape(4, 20), bending.reshape(2, 20)


def _merging() -> tuple[Floats, list[tuple[tuple[int, int], tuple[int, ...]]]]:
    """The matrix from two flattened links to blocks of their six equations, and each block's place and shape.

    The blocks are two factors of the pivot's determinant, its adjugate, its row, its column, and the rest.
    """
    links, system = np.eye(40).reshape(40, 2, 4, 5), np.zeros((40, 6, 7))
    system[:, :4, [0, 1, 2, 3, 6]] += links[:, 0]
    system[:, 2:, 2:] += links[:, 1]
    kept, shared, outer = [0, 1, 4, 5, 6], system[:, 2:4], system[:, [0, 1, 4, 5]]
    pivot = shared[:, :, 2:4]
    adjugate = pivot[:, ::-1, ::-1].swapaxes(1, 2) * [[1, -1], [-1, 1]]
    blocks = adjugate[:, :1], pivot[:, :, :1], adjugate, shared[..., kept], outer[..., 2:4], outer[..., kept]
    places = pairwise(accumulate((block[0].size for block in blocks), initial=0))
    shapes = (block.shape[1:] for block in blocks)
    return np.hstack([block.reshape(40, -1) for block in blocks]), list(zip(places, shapes, strict=True))


_OWN, _BENDING = _link_terms()
_MERGING, _BLOCKS = _merging()
# From a link's four ends, -1, and minus its shared pair, to the four ends and -1 of each of its halves: [7, 10].
_SPLITTING = np.diag([1.0, 1, 1, 1, 1, -1, -1])[:, [0, 1, 5, 6, 4, 5, 6, 2, 3, 4]]
