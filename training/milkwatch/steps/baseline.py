"""The asymmetric least squares baseline, and Whittaker's smoother, which it is built on."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.linalg import solveh_banded

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.arrays import Array, namespace, operators, padded, repeated, sliced
from milkwatch.part import Positive, Share
from milkwatch.steps.base import TINY, Step
from milkwatch.steps.filters import neighbours
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.errors import InputError

MAX_RATIO = 1e12  # smoothness over the smaller weight: beyond this, float64 loses the weights
_HALVES = [2, 3, 0, 1, 6], [0, 1, 4, 5, 6]  # where the columns of two links lie in their merged equations


class ALS(Step):
    """Subtract a smooth baseline that runs under the peaks (Eilers and Boelens, 2005), within each run of the axis.

    More `smoothness` (lambda) makes it stiffer. Points above it weigh `asymmetry` (p), and the others 1 - p.
    It is fitted `iterations` times, the first with equal weights, or until the weights stay the same.
    """

    name = "als"
    stateless = True
    smoothness: Positive = 1e6
    asymmetry: Share = 0.01
    iterations: Annotated[int, Field(ge=1, le=1000)] = 10

    def learn(self, data: Dataset) -> None:
        if self.smoothness > MAX_RATIO * min(self.asymmetry, 1 - self.asymmetry):
            raise InputError(
                f"{self}: smoothness may be at most {MAX_RATIO:g} times asymmetry, or 1 - asymmetry"
            )
        first = neighbours(data.axis)
        bends = np.isin(np.arange(len(data.axis)), np.intersect1d(first, first + 1))
        self.smoother_ = Whittaker(float(self.smoothness), bends)

    def apply(self, x: Array) -> Array:
        xp = namespace(x)

        def refit(count: Array, baseline: Array, weights: Array, previous: Array) -> tuple[Array, ...]:
            baseline = self.smoother_.smooth(baseline, x, weights)
            sides = xp.where(x > baseline, xp.asarray(self.asymmetry), xp.asarray(1 - self.asymmetry))
            following = xp.where(count < self.iterations - 1, sides, weights)
            return xp.sum(xp.abs(weights - previous)) > 0, baseline, following, weights

        # The last weights are fitted twice, which removes the solver's error.
        zeros = x * 0.0
        return x - repeated(refit, (zeros, zeros + 1.0, zeros), self.iterations + 1)[0]


@dataclass(frozen=True, eq=False)
class Whittaker:
    """Whittaker's smoother: the z that minimises sum(w (x - z)²) + smoothness sum((second difference of z)²).

    `bends` [p] marks the channels on which a second difference is centred: those inside a run.
    LAPACK solves the equations in training. ONNX has no solver, so a graph uses cyclic reduction.
    """

    smoothness: float
    bends: Mask

    def smooth(self, z: Array, x: Array, weights: Array) -> Array:
        """Smooth x with these weights, by correcting the guess z. All are [N, p].

        The equations are ill-conditioned, and a solver's error is in proportion to what it solves for.
        """
        xp = namespace(x)
        stiffness = xp.asarray(self.smoothness * self.bends)
        right = weights * (x - z) - self._curvature(self._curvature(z) * stiffness)
        if isinstance(x, np.ndarray):
            return z + self._by_lapack(weights, right)
        return z + xp.asarray(_CyclicReduction(self).solve(weights.unwrap_spox(), right.unwrap_spox()))

    def _curvature(self, z: Array) -> Array:
        """The second difference, as a difference of differences, which loses no digits of a smooth z."""
        wide = padded(z, 1, 1)
        return (sliced(wide, 2, len(self.bends) + 2) - z) - (z - sliced(wide, 0, len(self.bends)))

    def _by_lapack(self, weights: Floats, right: Floats) -> Floats:
        """Solve all rows as one banded system."""
        stiffness = np.pad(self.smoothness * self.bends, 1)
        before, here, after = stiffness[:-2], stiffness[1:-1], stiffness[2:]
        diagonals = np.column_stack([before + 4 * here + after, -2 * (here + after), after])
        bands = np.tile(diagonals, (len(right), 1))
        bands[:, 0] += weights.ravel()
        solution = solveh_banded(bands.T, right.ravel(), overwrite_ab=True, lower=True, check_finite=False)
        return np.asarray(solution).reshape(right.shape)


class _CyclicReduction:
    """A solver of the smoother's equations, in ONNX operators.

    The channels are taken in pairs. A link holds the terms that join one pair to the next, as four equations
    [4, 5] whose last column is the right side. Two links merge into one by eliminating the pair they share, until
    one link spans the spectrum. Its ends are zeros outside the spectrum, from which the eliminated pairs are
    recovered in reverse. The links of all rows lie along the last axis, where onnxruntime is fastest.
    """

    def __init__(self, smoother: Whittaker) -> None:
        self.op = operators()
        self.smoother = smoother
        self.integers = cache(lambda *values: self.op.const(values))
        self.tiny = self.op.const(np.array(TINY))
        self.merging, self.splitting = self.op.const(_merging()), self.op.const(_splitting())

    def solve(self, weights: Any, right: Any) -> Any:
        op = self.op
        p = len(self.smoother.bends)
        total = count = (p + 1) // 2 + 1
        links = self._links(weights, right, count)
        levels = []
        while count > 1:
            if count % 2:
                links = self._extended(links, count, 1)
            halves = self._shaped(op.transpose(self._shaped(links, -1, 2)), 40, -1)
            links, first = self._eliminated(self._shaped(op.matmul(self.merging, halves), 6, 7, -1))
            links, second = self._eliminated(links)
            levels.append((count, second, first))
            count = (count + 1) // 2
        ends = op.mul(op.const(-np.eye(5)[:, 4:]), op.expand(op.const(np.ones(1)), op.shape(weights, end=1)))
        for count, *rows in reversed(levels):
            for row in rows:
                unknown = op.neg(op.reduce_sum(op.mul(row, ends), self.integers(1), keepdims=0))
                ends = op.concat([unknown, ends], axis=0)
            ends = op.transpose(self._shaped(op.matmul(self.splitting, ends), 2, -1))
            ends = self._shaped(self._cut(ends, count + 1, count) if count % 2 else ends, 5, -1)
        return self._cut(op.transpose(op.gather(ends, self.integers(2, 3))), 2 * total, p)

    def _links(self, weights: Any, right: Any, count: int) -> Any:
        """[20, N, count]. A link has its second pair's weights and right sides, and the two bends in its middle."""
        op = self.op
        p = len(self.smoother.bends)
        own, bending = np.zeros((4, 5, 4)), np.zeros((4, 5, 2))
        own[[2, 3, 2, 3], [2, 3, 4, 4], [0, 1, 2, 3]] = 1
        bending[:3, :3, 0] = bending[1:, 1:4, 1] = self.smoother.smoothness * np.outer([1, -2, 1], [1, -2, 1])
        bends = np.pad(self.smoother.bends, (1, 2 * count - p - 1)).reshape(count, 2).T
        stiffness = op.matmul(op.const(bending.reshape(20, 1, 2)), op.cast(op.const(bends), to=np.float64))
        pairs = [
            op.transpose(self._shaped(self._extended(v, p, 2 * count - p), -1, 2)) for v in (weights, right)
        ]
        links = op.matmul(op.const(own.reshape(20, 4)), op.concat(pairs, axis=0))
        return op.add(self._shaped(links, 20, -1, count), stiffness)

    def _eliminated(self, system: Any) -> tuple[Any, Any]:
        """The equations without their first unknown, and the row that gives it from the others.

        One unknown at a time: the inverse of a pair's 2 x 2 block loses every digit on a short, stiff run.
        """
        op = self.op
        head, rest = (0, 1), (1, 7)

        def block(rows: tuple[int, int], columns: tuple[int, int]) -> Any:
            return op.slice(system, self.integers(rows[0], columns[0]), self.integers(rows[1], columns[1]))

        row = op.div(block(head, rest), op.max([block(head, head), self.tiny]))  # padding has no equation
        return op.sub(block(rest, rest), op.mul(block(rest, head), row)), row

    def _shaped(self, var: Any, *shape: int) -> Any:
        return self.op.reshape(var, self.integers(*shape))

    def _extended(self, var: Any, width: int, zeros: int) -> Any:
        return self.op.pad(self._shaped(var, -1, width), self.integers(0, 0, 0, zeros))

    def _cut(self, var: Any, width: int, kept: int) -> Any:
        rows = self._shaped(var, -1, width)
        return self.op.slice(rows, self.integers(0), self.integers(kept), self.integers(1))


def _merging() -> Floats:
    """[42, 40]: from two links to their six equations [6, 7], with the shared pair first."""
    links = np.eye(40).reshape(2, 4, 5, 40)
    system = np.zeros((6, 7, 40))
    for link, unknowns in zip(links, _HALVES, strict=True):
        system[np.ix_(unknowns[:4], unknowns)] += link
    return system.reshape(42, 40)


def _splitting() -> Floats:
    """[10, 7]: from those equations' six unknowns and -1 to each link's four and -1."""
    return np.eye(7).take(np.ravel(_HALVES), axis=0)
