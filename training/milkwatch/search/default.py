"""The default search: rank many views by ridge, weight the bands of the best, and blend on held-out errors."""

from collections.abc import Iterator
from math import ceil
from typing import Literal

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import units
from milkwatch.numerics.gram import PENALTIES, Principal, RidgePath
from milkwatch.pipelines.blend import Member, blended
from milkwatch.pipelines.views import Chain, Views, describe
from milkwatch.regressors import BandKernel, BandRidge
from milkwatch.search.base import Search, SearchResult
from milkwatch.steps import EMSC, SNV, Absorbance, AffineStep, Autoscale, Bin, DropOpaque, SavitzkyGolay
from milkwatch_edge.arrays import Floats

PREFILTER_SAMPLES = 100
PREFILTER_VIEWS = 10
RANKING_SAMPLES = 400
SHARED_ROWS = 0.8  # targets are ranked on their common rows while those are this share of each one's own
LEAST_LOG_BAYES_FACTOR = 3.0  # a Gaussian kernel is added if its Bayes factor is at least 20
DERIVATIVES = (
    *(SavitzkyGolay(window, order=2, derivative=1) for window in (7, 21)),
    *(SavitzkyGolay(window, order=2, derivative=2) for window in (11, 25)),
)
RAW = 0  # the index of the raw spectra among the candidates


def signals(x: Floats, most_channels: int) -> list[Chain]:
    """The chains that give spectra [n, channels] as they are, and as absorbance if they could be transmittance.

    Spectra of well over `most_channels` are binned first.
    """
    binning: Chain = (Bin(ceil(x.shape[1] / most_channels)),) if x.shape[1] > 1.5 * most_channels else ()
    maybe_transmittance = (x > 0).mean() > 0.8 and x.min() > -0.05 * x.max()
    return [binning, (*binning, DropOpaque(), Absorbance())] if maybe_transmittance else [binning]


def candidates(x: Floats) -> Iterator[Chain]:
    """The chain of each view to rank, starting with the raw spectra."""
    for signal in signals(x, 1024):
        for scatter in ((), (SNV(),), (EMSC(),)):
            yield from ((*signal, *scatter), (*signal, *scatter, Autoscale()))
            for derivative in DERIVATIVES:
                yield from ((*signal, *scatter, derivative), (*signal, *scatter, derivative, Autoscale()))
                if not scatter:
                    yield (*signal, derivative, SNV())


def _family(chain: Chain) -> tuple[bool, bool, bool]:
    """Which non-linear steps a view has. Views of one family fail in the same ways on an unusual spectrum."""
    kinds = {type(step) for step in chain}
    normalised_derivative = SavitzkyGolay in kinds and not isinstance(chain[-1], AffineStep)
    return Absorbance in kinds, bool(kinds & {SNV, EMSC}), normalised_derivative


class DefaultSearch(Search):
    """Blends band-weighted ridge models of the `best` views, the best of each family and the raw spectra.

    The recipe calls it "evidence", after the Bayesian evidence that sets its penalties. See docs/calibrating.md.
    """

    name: Literal["evidence"] = "evidence"
    best: int = Field(default=5, ge=1)
    bands: int = Field(default=30, ge=1)
    rounds: int = Field(default=9, ge=0)
    kernels: bool = True
    shrinkage: float = Field(default=20, ge=0)

    def run(self, data: Dataset) -> list[SearchResult]:
        chains = list(candidates(data.x))
        merits = _merits(data, chains)
        shortlists = [_shortlist(chains, table, self.best) for table in merits]
        views = Views(data)
        fitted: list[list[tuple[Chain, BandRidge | BandKernel]]] = [[] for _ in data.targets]
        for index, chain in enumerate(chains):  # the outer loop, so that all targets share each view
            for target, shortlist in enumerate(shortlists):
                if index in shortlist:
                    view = views(chain)
                    penalty = float(PENALTIES[merits[target, index].argmax()])
                    best_linear = next(i for i in shortlist if _family(chains[i]) == _family(chains[RAW]))
                    regressors = self._regressors(
                        view.data.measured([target]),
                        penalty,
                        plain=index in (RAW, shortlist[0]),
                        mean=index == RAW,
                        kernel=self.kernels and index in (shortlist[0], best_linear),
                    )
                    fitted[target] += [(view.steps, regressor) for regressor in regressors]
        return [self._blend(data.measured([target]), pipelines) for target, pipelines in enumerate(fitted)]

    def _regressors(
        self, data: Dataset, penalty: float, *, plain: bool, mean: bool, kernel: bool
    ) -> Iterator[BandRidge | BandKernel]:
        """Band-weighted ridge fitted to one view, then plain ridge, the mean and a kernel where they are asked for."""
        ridge = BandRidge(penalty, bands=self.bands, rounds=self.rounds)
        tuning = ridge.fit_band_weights(data)
        yield ridge
        if plain:
            yield BandRidge(penalty, bands=self.bands, rounds=0).fitted(data)
        if mean:  # so large a penalty predicts the mean, toward which a weak calibration then shrinks
            yield BandRidge(penalty=1e6, bands=self.bands, rounds=0).fitted(data)
        if kernel:
            with_kernel = BandKernel(penalty, bands=self.bands, rounds=self.rounds)
            if with_kernel.fit_kernel(tuning, LEAST_LOG_BAYES_FACTOR):
                yield with_kernel

    def _blend(self, data: Dataset, pipelines: list[tuple[Chain, BandRidge | BandKernel]]) -> SearchResult:
        shares = data.shares()
        # A day's samples share their errors, so the shrinkage counts in groups and not in samples.
        shrinkage = self.shrinkage * shares.sum() / (units(data).max() + 1)
        members = [Member(steps, regressor) for steps, regressor in pipelines]
        residuals = np.column_stack([regressor.held_out_ for _, regressor in pipelines])
        errors = np.sqrt(np.average(residuals**2, axis=0, weights=shares)).tolist()
        tried = [(f"{describe(m.steps)} > {m.regressor}", e) for m, e in zip(members, errors, strict=True)]
        return SearchResult(blended(members, residuals, shares, shrinkage), tried)


def _merits(data: Dataset, chains: list[Chain]) -> Floats:
    """The merit of ridge regression, [targets, views, penalties]; higher is better.

    On a large set, the views are first prefiltered on a few samples. Those that it drops have a merit of -inf.
    """
    merits = np.empty((len(data.targets), len(chains), len(PENALTIES)))
    for targets in _targets_sharing_rows(data):
        means = data.measured(targets).averaged()
        remaining = set(range(len(chains)))
        if len(means) > 1.3 * PREFILTER_SAMPLES:
            prefilter = _rank(means.at_most(PREFILTER_SAMPLES), chains, remaining)
            remaining = {index for table in prefilter for index in _shortlist(chains, table, PREFILTER_VIEWS)}
        merits[targets] = _rank(means.at_most(RANKING_SAMPLES), chains, remaining)
    return merits


def _rank(data: Dataset, chains: list[Chain], indices: set[int]) -> Floats:
    """The merits of the views at `indices`. One decomposition of a view serves every target and penalty."""
    views = Views(data)
    merits = np.full((len(data.targets), len(chains), len(PENALTIES)), -np.inf)
    for index in sorted(indices):
        principal = Principal(views(chains[index]).data.x)
        merits[:, index] = [RidgePath(principal, y).merit() for y in data.y.T]
    return merits


def _shortlist(chains: list[Chain], merits: Floats, best: int) -> list[int]:
    """The indices of the `best` views, the best of each family and the raw spectra, in order of merit."""
    order: list[int] = np.argsort(-merits.max(axis=1), kind="stable").tolist()
    best_of_family = {_family(chains[index]): index for index in reversed(order)}
    chosen = {*order[:best], *best_of_family.values(), RAW}
    return [index for index in order if index in chosen]


def _targets_sharing_rows(data: Dataset) -> list[list[int]]:
    """The targets, in sets whose references are on mostly the same rows."""
    sets: list[list[int]] = []
    for target in range(len(data.targets)):
        for others in sets:
            known = ~np.isnan(data.y[:, [*others, target]])
            if known.all(axis=1).sum() >= SHARED_ROWS * known.sum(axis=0).max():
                others.append(target)
                break
        else:
            sets.append([target])
    return sets
