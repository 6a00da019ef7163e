"""A fitted kernel machine with any number of outputs, as float64 matrix operations."""

from dataclasses import dataclass

from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch_edge.arrays import Floats


def gaussian(scores: Array, centres: Floats) -> Array:
    """exp(-squared distance) from each row of scores [N, k] to each of the centres [m, k]."""
    xp = namespace(scores)
    near = product(scores, 2 * centres.T) - xp.asarray((centres**2).sum(axis=1))
    return xp.exp(near - xp.sum(scores * scores, axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Kernels:
    """z -> kernel(z, centres) @ heights + offset, with centres [m, p], heights [m, outputs] and offset [outputs].

    The kernel is (z . centre + constant) ** degree, or with no degree exp(-|z - centre|²). So z and the centres
    come scaled by the square root of gamma.
    """

    centres: Floats
    heights: Floats
    offset: Floats
    degree: int | None = None
    constant: float = 0.0

    def __call__(self, z: Array) -> Array:
        """[N, p] -> [N, outputs]."""
        if self.degree is None:
            similarity = gaussian(z, self.centres)
        else:
            similarity = base = product(z, self.centres.T) + self.constant
            for _ in range(self.degree - 1):
                similarity = similarity * base
        return product(similarity, self.heights) + namespace(z).asarray(self.offset)
