"""Affine maps from the secondary instrument's spectra to the primary's, both on the model's axis.

A map is a band plus a part of low rank. The band is piecewise direct standardisation (Wang, Veltkamp and Kowalski
1991) with three taps, each fitted over a stretch of channels: a gain, a shift and a change of resolution vary slowly
along the axis. The low-rank part is ridge regression of what the band leaves, as in direct standardisation. It acts
only on variation that the pairs show, so anything new in a spectrum still comes through the band.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d

from milkwatch.numerics.affine import Affine
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import runs

STRETCHES = (0.0, 0.1, 0.5)
SMOOTHINGS = (0, 2, 5, 12, 25)
PENALTIES = (np.inf, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)


class Setting(NamedTuple):
    """One way to fit a map. `stretch` is the share of the axis over which taps are fitted, or 0 for a single gain.

    `smoothing` is the half-width in channels of a filter before the taps. `penalty` is that of the low-rank part, as
    a share of the pairs' variance; infinity leaves that part out.
    """

    stretch: float
    smoothing: int
    penalty: float


def settings(channels: int) -> list[Setting]:
    """The candidates, simplest first."""
    return [
        Setting(stretch, smoothing, penalty)
        for smoothing in SMOOTHINGS
        if smoothing <= channels / 10
        for stretch in STRETCHES
        for penalty in PENALTIES
    ]


class Filters:
    """The sparse [p, p] operators of one axis. None reaches across a gap."""

    def __init__(self, axis: Floats) -> None:
        self.runs = runs(axis)
        self.smoothers = {half: self._filter(np.hanning(2 * half + 3)[1:-1]) for half in SMOOTHINGS}
        same, before, after = (self._filter(np.eye(3)[tap]) for tap in (1, 0, 2))
        self.taps = [same, after - before, after + before - 2 * same]

    def _filter(self, weights: Floats) -> Any:
        """A weighted mean of each channel's neighbours, with a run's end standing in for those beyond it."""
        reach = np.arange(len(weights)) - len(weights) // 2
        rows = np.concatenate(
            [np.clip(np.arange(r.start, r.stop)[:, None] + reach, r.start, r.stop - 1) for r in self.runs]
        )
        p = len(rows)
        positions = rows.ravel(), np.repeat(np.arange(p), len(weights))
        return sparse.csc_array((np.tile(weights / weights.sum(), p), positions), shape=(p, p))

    def pooled(self, values: Floats, stretch: float) -> Floats:
        """Triangular moving means of [p, ...] within each run."""
        size = max(5, round(stretch * len(values) / 2)) | 1
        return np.concatenate(
            [uniform_filter1d(uniform_filter1d(values[r], size, axis=0), size, axis=0) for r in self.runs]
        )


class Standardiser:
    """Fits any setting's map from the `secondary` spectra [samples, p] to the `primary` ones."""

    def __init__(self, filters: Filters, primary: Floats, secondary: Floats) -> None:
        self._filters = filters
        self._primary_mean = primary.mean(axis=0)
        self._secondary_mean = secondary.mean(axis=0)
        self._primary = primary - self._primary_mean
        self._secondary = secondary - self._secondary_mean
        primary_size, secondary_size = (float(np.median(np.abs(x)) + x.std()) for x in (primary, secondary))
        self._gain = primary_size / secondary_size
        self._bands: dict[float, Any] = {}
        self._inverses: dict[float, Floats] = {}
        self._residuals: dict[tuple[float, int], Floats] = {}

    def apply(self, candidates: Sequence[Setting], x: Floats) -> Floats:
        """[candidates, N, p]: what each one's map makes of x [N, p]."""
        centred = x - self._secondary_mean
        bands = {(s.stretch, s.smoothing) for s in candidates}
        banded = {band: self._apply_band(centred, *band) for band in bands}
        products = centred @ self._secondary.T
        mapped = [
            banded[s.stretch, s.smoothing] + products @ self._inverse(s.penalty) @ self._band_residuals(s)
            for s in candidates
        ]
        return self._primary_mean + np.array(mapped)

    def affine(self, chosen: Sequence[Setting]) -> Affine:
        """The mean of these settings' maps."""
        band: Any = sum(self._filters.smoothers[s.smoothing] @ self._band(s.stretch) for s in chosen)
        right = np.mean([self._inverse(s.penalty) @ self._band_residuals(s) for s in chosen], axis=0)
        band = sparse.csc_array(band / len(chosen))
        band.eliminate_zeros()
        if not right.any():  # no chosen setting has a low-rank part
            right = right[:0]
        left = self._secondary[: len(right)].T
        offset = self._primary_mean - self._secondary_mean @ band - self._secondary_mean @ left @ right
        return Affine(band, left, right, offset)

    def _apply_band(self, centred: Floats, stretch: float, smoothing: int) -> Floats:
        result: Floats = centred @ self._filters.smoothers[smoothing] @ self._band(stretch)
        return result

    def _band_residuals(self, setting: Setting) -> Floats:
        key = setting.stretch, setting.smoothing
        if key not in self._residuals:
            self._residuals[key] = self._primary - self._apply_band(self._secondary, *key)
        return self._residuals[key]

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self._secondary @ self._secondary.T)

    def _inverse(self, penalty: float) -> Floats:
        if penalty not in self._inverses:
            squares, vectors = self._eigen
            self._inverses[penalty] = vectors / (squares + penalty * squares.sum()) @ vectors.T
        return self._inverses[penalty]

    def _band(self, stretch: float) -> Any:
        if stretch not in self._bands:
            taps = self._filters.taps
            band = self._gain * taps[0]
            if stretch:
                weighted = zip(taps, self._weights(stretch).T, strict=True)
                band = band + sum(tap @ sparse.diags_array(weights) for tap, weights in weighted)
            self._bands[stretch] = band
        return self._bands[stretch]

    @cached_property
    def _equations(self) -> tuple[Floats, Floats]:
        """Each channel's normal equations for its taps, [p, 3, 3] and [p, 3]. Noisy channels count for less."""
        secondary = self._secondary
        terms = np.stack([secondary @ tap for tap in self._filters.taps], axis=-1)
        residuals = self._primary - self._gain * secondary
        weights = 1 / np.maximum(
            (residuals**2).mean(axis=0), np.median(residuals**2) + 1e-12 * (secondary**2).mean()
        )
        gram = terms.transpose(1, 2, 0) @ terms.swapaxes(0, 1) * weights[:, None, None]
        return gram, np.einsum("npi,np->pi", terms, residuals * weights)

    def _weights(self, stretch: float) -> Floats:
        """What to add to the plain gain: [p, 3], for the value, the slope and the curvature.

        A tap that the pairs hardly show stays near zero.
        """
        gram, moments = (self._filters.pooled(side, stretch) for side in self._equations)
        ridge = 1e-3 * np.einsum("pii->pi", gram) + len(self._secondary) / self._gain**2
        weights: Floats = np.linalg.solve(gram + ridge[:, :, None] * np.eye(3), moments[:, :, None])[:, :, 0]
        return weights
