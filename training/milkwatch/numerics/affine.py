"""Affine maps of spectra, kept sparse: the form in which steps fold into each other and into a regression."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch_edge.arrays import Floats, Indices

BLOCK = 16  # output channels for each dense tile of a band


@dataclass(frozen=True, eq=False)
class Affine:
    """The map x @ band + x @ left @ right + offset, from [N, p] to [N, q].

    `band` is sparse [p, q] and holds filters, scalings and selections. `left` [p, r] and `right` [r, q] hold
    what is dense but of low rank: trends, loadings, coefficients. So no map needs p x p numbers.
    """

    band: sparse.csc_array
    left: Floats
    right: Floats
    offset: Floats

    @classmethod
    def banded(cls, band: Any, offset: Floats | float = 0.0) -> Self:
        p, q = band.shape
        return cls(sparse.csc_array(band), np.empty((p, 0)), np.empty((0, q)), np.zeros(q) + offset)

    @classmethod
    def dense(cls, matrix: Floats, offset: Floats | float = 0.0) -> Self:
        q = matrix.shape[1]
        return cls(sparse.csc_array(matrix.shape), matrix, np.eye(q), np.zeros(q) + offset)

    @classmethod
    def scaling(cls, factors: Floats, centre: Floats | float = 0.0) -> Self:
        """(x - centre) * factors."""
        p = len(factors)  # zeros are stored too, so that the map stays one product for each channel
        return cls.banded(sparse.csc_array((factors, np.arange(p), np.arange(p + 1))), -centre * factors)

    @classmethod
    def selection(cls, channels: int, kept: Indices) -> Self:
        return cls.banded(sparse.eye_array(channels, format="csc")[:, kept])

    @classmethod
    def subtracting(cls, left: Floats, right: Floats) -> Self:
        """x - x @ left @ right."""
        return cls(sparse.eye_array(len(left), format="csc"), left, -right, np.zeros(len(left)))

    @classmethod
    def residual(cls, basis: Floats) -> Self:
        """What is left of x after a least-squares fit of the columns of `basis` [p, r]."""
        if basis.shape[1] >= len(basis) == np.linalg.matrix_rank(basis):
            return cls.scaling(np.zeros(len(basis)))  # exactly, or a model would be fitted to rounding errors
        return cls.subtracting(basis, np.linalg.pinv(basis).astype(float))

    def times(self, matrix: Floats) -> Floats:
        """This map's [p, q] matrix times a [q, k] one."""
        return np.asarray(self.band @ matrix + self.left @ (self.right @ matrix))

    @cached_property
    def matrix(self) -> Floats:
        """The whole [p, q] matrix: for maps onto a few scores."""
        return np.asarray(self.band.toarray() + self.left @ self.right)

    def then(self, other: Affine) -> Affine:
        """This map followed by `other`, as one."""
        offset = self.offset @ other.band + self.offset @ other.left @ other.right + other.offset
        if other.band.nnz == 0:
            return Affine.dense(self.times(other.matrix), offset)
        return Affine(
            sparse.csc_array(self.band @ other.band),
            np.hstack([self.left, self.times(other.left)]),
            np.vstack([self.right @ other.band, other.right]),
            offset,
        )

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        if self.band.nnz == 0:
            result = product(x, self.matrix)
        elif self.left.size:
            result = self._through_band(x) + product(product(x, self.left), self.right)
        else:
            result = self._through_band(x)
        return result + xp.asarray(self.offset) if self.offset.any() else result

    def _through_band(self, x: Array) -> Array:
        xp = namespace(x)
        p, q = self.band.shape
        if np.array_equal(self.band.indptr, np.arange(q + 1)):  # one input for each output
            if not np.array_equal(self.band.indices, np.arange(p)):
                x = xp.take(x, xp.asarray(self.band.indices.astype(np.int64)), axis=1)
            return x if (self.band.data == 1).all() else x * xp.asarray(self.band.data)
        inputs, tiles = self._tiles
        windows = xp.reshape(xp.take(x, xp.asarray(inputs.ravel()), axis=1), (-1, *inputs.shape))
        filtered = product(xp.permute_dims(windows, (1, 0, 2)), tiles)
        return xp.reshape(xp.permute_dims(filtered, (1, 0, 2)), (-1, len(tiles) * BLOCK))[:, :q]

    @cached_property
    def _tiles(self) -> tuple[Indices, Floats]:
        """The band as dense tiles [blocks, width, BLOCK], and the input channels [blocks, width] of each.

        onnxruntime has neither a sparse product nor a float64 convolution.
        """
        entries = self.band.tocoo()
        p, q = self.band.shape
        block, column = np.divmod(entries.col.astype(np.int64), BLOCK)
        used, rank = np.unique(block * p + entries.row, return_inverse=True)
        slot = rank - np.searchsorted(used, block * p)
        inputs = np.zeros((-(-q // BLOCK), slot.max() + 1), dtype=np.int64)
        tiles = np.zeros((*inputs.shape, BLOCK))
        inputs[block, slot], tiles[block, slot, column] = entries.row, entries.data
        return inputs, tiles
