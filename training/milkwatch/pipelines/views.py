"""Chains of steps, and views: a data set after a fitted chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.steps import AffineStep, Step
from milkwatch.steps.base import Scales, apply_step
from milkwatch_edge.arrays import Floats, Mask

Chain = tuple[Step, ...]


def describe(chain: Sequence[Step]) -> str:
    return " > ".join(map(str, chain)) or "raw"


def through(chain: Sequence[Step], x: Floats, scales: Scales | None = None) -> Floats:
    """Spectra [N, channels] after the fitted steps. `scales` collects what they divide by."""
    for step in chain:
        x = apply_step(step, x, scales)
    return x


def projected(chain: Chain, projection: Affine, x: Floats, scales: Scales | None = None) -> Floats:
    scores: Floats = projection(through(chain, x, scales))
    return scores


def split(steps: Chain) -> tuple[Chain, list[Affine]]:
    """A chain's trunk, which ends with its last step that is not affine, and the affine maps after it."""
    tail: list[Affine] = []
    while steps and isinstance(steps[-1], AffineStep):
        tail.insert(0, steps[-1].affine_)
        steps = steps[:-1]
    return steps, tail


def folded_into(maps: list[Affine], projection: Affine) -> Affine:
    """The maps and then the projection, as one. Starting from the narrow end keeps every product small."""
    return reduce(lambda later, earlier: earlier.then(later), reversed(maps), projection)


@dataclass(frozen=True, eq=False)
class View:
    """Fitted steps, and the data as they leave it."""

    steps: Chain
    data: Dataset


class Views:
    """Fits chains to one data set. Chains with the same start get the same fitted steps, which compile once.

    Only the last chain's spectra are kept, so ask for chains with the same start one after another. Rows that are
    `held` go through the steps but are not learned from. The splits of one data set can name the same `whole`, which
    then applies a chain's stateless start once for all of them.
    """

    def __init__(self, data: Dataset, held: Mask | None = None, whole: Views | None = None) -> None:
        self.data = data
        self._held = held
        self._whole = whole
        self._fitted: dict[str, Step] = {}
        self._path: list[tuple[str, View]] = []

    def __call__(self, chain: Sequence[Step], target: int = 0) -> View:
        """Fit the chain and apply it. Supervised steps learn from the target at index `target`."""
        key = ""
        view = View((), self.data)
        for depth, step in enumerate(chain):
            key += f"{step.spec()}{target if step.supervised else ''}"
            if depth < len(self._path) and self._path[depth][0] == key:
                view = self._path[depth][1]
                continue
            if self._whole and all(each.stateless for each in chain[: depth + 1]):
                view = self._whole(chain[: depth + 1])
            else:
                if key not in self._fitted:
                    seen = view.data if self._held is None else view.data.take(~self._held)
                    self._fitted[key] = step.fitted(seen.measured([target]) if step.supervised else seen)
                view = View((*view.steps, self._fitted[key]), self._fitted[key].onto(view.data))
            self._path[depth:] = [(key, view)]
        return view
