"""The default search: rank many views by ridge, weight the bands of the best, and blend on held-out errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import units
from milkwatch.numerics.gram import PENALTIES, Principal, RidgePath
from milkwatch.pipelines.blend import Member, blended
from milkwatch.pipelines.views import Chain, Views, describe
from milkwatch.regressors import BandKernel, BandRidge
from milkwatch.search.base import Found, Search
from milkwatch.steps import EMSC, SNV, Absorbance, AffineStep, Autoscale, Bin, DropOpaque, SavitzkyGolay
from milkwatch_edge.arrays import Floats

HEAT_SAMPLES, HEAT_WINNERS, FINAL_SAMPLES = 100, 10, 400
SHARED_ROWS = 0.8  # targets are ranked on their common rows while those are this share of each one's own
KERNEL_GAIN = 3.0  # nats: a kernel must make the references twenty times as likely
DERIVATIVES = (
    SavitzkyGolay(7, 2, 1),
    SavitzkyGolay(21, 2, 1),
    SavitzkyGolay(11, 2, 2),
    SavitzkyGolay(25, 2, 2),
)


def signals(x: Floats, most_channels: int) -> list[Chain]:
    """The spectra as they are, and as absorbance if they could be transmittance; binned where they are long."""
    binning: Chain = (Bin(-(-x.shape[1] // most_channels)),) if x.shape[1] > 1.5 * most_channels else ()
    could_be_light = (x > 0).mean() > 0.8 and x.min() > -0.05 * x.max()
    return [binning, (*binning, DropOpaque(), Absorbance())] if could_be_light else [binning]


def candidates(x: Floats) -> Iterator[Chain]:
    """The views to rank. The first is the plainest."""
    for signal in signals(x, 1024):
        for scatter in ((), (SNV(),), (EMSC(),)):
            yield from ((*signal, *scatter), (*signal, *scatter, Autoscale()))
            for derivative in DERIVATIVES:
                yield from ((*signal, *scatter, derivative), (*signal, *scatter, derivative, Autoscale()))
                if not scatter:
                    yield (*signal, derivative, SNV())


def _family(chain: Chain) -> tuple[bool, bool, bool]:
    """Views of one family fail in the same ways on an unusual spectrum."""
    kinds = {type(step) for step in chain}
    return (
        Absorbance in kinds,
        bool(kinds & {SNV, EMSC}),
        SavitzkyGolay in kinds and not isinstance(chain[-1], AffineStep),
    )


@dataclass(frozen=True)
class _Pick:
    """A view that goes on to the blend, and what to fit on it besides band weights."""

    penalty: float
    plain: bool
    kernel: bool
    anchor: bool


class Evidence(Search):
    """The `best` views go on, with the best of each family and the raw spectra. See docs/calibrating.md."""

    name: Literal["evidence"] = "evidence"
    best: int = Field(default=5, ge=1)
    bands: int = Field(default=30, ge=1)
    rounds: int = Field(default=9, ge=0)
    kernels: bool = True
    shrinkage: float = Field(default=20, ge=0)

    def run(self, data: Dataset) -> list[Found]:
        chains, views = list(candidates(data.x)), Views(data)
        picks = [self._picks(chains, merits) for merits in _merits(data, chains)]
        members: list[list[tuple[Member, Floats]]] = [[] for _ in picks]
        for c, chain in enumerate(chains):
            for target, chosen in enumerate(picks):
                if c in chosen:
                    view = views(chain)
                    fitted = self._fit(view.data.measured([target]), chosen[c])
                    members[target] += [
                        (Member(view.steps, regressor), regressor.held_out_) for regressor in fitted
                    ]
        return [self._blend(data.measured([target]), tried) for target, tried in enumerate(members)]

    def _blend(self, data: Dataset, tried: list[tuple[Member, Floats]]) -> Found:
        """A day's samples share their errors, so it is the number of groups that the shrinkage weighs against."""
        shares = data.shares()
        shrinkage = self.shrinkage * shares.sum() / (units(data).max() + 1)
        residuals = np.column_stack([residuals for _, residuals in tried])
        members, errors = (
            [member for member, _ in tried],
            np.sqrt(np.average(residuals**2, axis=0, weights=shares)),
        )
        history = [
            (f"{describe(m.steps)} > {m.regressor}", e) for m, e in zip(members, errors.tolist(), strict=True)
        ]
        return Found(blended(members, residuals, shares, shrinkage), history)

    def _picks(self, chains: list[Chain], merits: Floats) -> dict[int, _Pick]:
        front = _front(chains, merits, self.best)
        uncorrected = next(c for c in front if _family(chains[c]) == _family(chains[0]))
        curved = (front[0], uncorrected) if self.kernels else ()
        return {
            c: _Pick(float(PENALTIES[merits[c].argmax()]), c in (0, front[0]), c in curved, c == 0)
            for c in front
        }

    def _fit(self, data: Dataset, pick: _Pick) -> list[BandRidge | BandKernel]:
        straight = BandRidge(pick.penalty, self.bands, self.rounds)
        tuning = straight.tune(data)
        fitted: list[BandRidge | BandKernel] = [straight]
        if pick.plain:
            fitted.append(BandRidge(pick.penalty, self.bands, 0).fitted(data))
        if pick.anchor:  # in effect the mean, toward which a weak calibration then shrinks
            fitted.append(BandRidge(1e6, self.bands, 0).fitted(data))
        if pick.kernel:
            curved = BandKernel(pick.penalty, self.bands, self.rounds)
            if curved.bend(tuning, KERNEL_GAIN):
                fitted.append(curved)
        return fitted


def _merits(data: Dataset, chains: list[Chain]) -> Floats:
    """[targets, views, penalties], from one decomposition of each view for each set of like-measured targets.

    On a large set, a heat on a few samples first weeds out views. Those that lose it have a merit of -inf.
    """
    merits = np.empty((len(data.targets), len(chains), len(PENALTIES)))
    for targets in _sharing_rows(data):
        means, entrants = data.measured(targets).averaged(), set(range(len(chains)))
        if len(means) > 1.3 * HEAT_SAMPLES:
            heat = _race(means.at_most(HEAT_SAMPLES), chains, entrants)
            entrants = {c for table in heat for c in _front(chains, table, HEAT_WINNERS)}
        merits[targets] = _race(means.at_most(FINAL_SAMPLES), chains, entrants)
    return merits


def _race(data: Dataset, chains: list[Chain], entrants: set[int]) -> Floats:
    views, merits = Views(data), np.full((len(data.targets), len(chains), len(PENALTIES)), -np.inf)
    for c in sorted(entrants):
        principal = Principal(views(chains[c]).data.x)
        merits[:, c] = [RidgePath(principal, y).merit() for y in data.y.T]
    return merits


def _front(chains: list[Chain], merits: Floats, best: int) -> list[int]:
    """The `best` views, the best of each family and the plainest, in order of merit."""
    order: list[int] = np.argsort(-merits.max(axis=1), kind="stable").tolist()
    leaders = {_family(chains[c]): c for c in reversed(order)}.values()
    return [c for place, c in enumerate(order) if place < best or c in leaders or c == 0]


def _sharing_rows(data: Dataset) -> list[list[int]]:
    known, sets = ~np.isnan(data.y), list[list[int]]()
    for target in range(len(data.targets)):
        for others in sets:
            together = known[:, [*others, target]]
            if together.all(axis=1).sum() >= SHARED_ROWS * together.sum(axis=0).max():
                others.append(target)
                break
        else:
            sets.append([target])
    return sets
