"""Views of a data set: chains of steps, each fitted once however many chains start with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from milkwatch.dataset import Dataset
from milkwatch.steps import Step
from milkwatch_edge.axis import Floats

Chain = tuple[Step, ...]


def describe(chain: Sequence[Step]) -> str:
    return " > ".join(map(str, chain)) or "raw"


def through(chain: Sequence[Step], x: Floats) -> Floats:
    for step in chain:
        x = step.apply(x)
    return x


@dataclass(frozen=True, eq=False)
class View:
    """Fitted steps, and the data as they leave it."""

    steps: Chain
    data: Dataset


class Views:
    """Fits chains to one data set. Chains with the same start get the same fitted steps, which compile once.

    Only the last chain's spectra are kept, so ask for chains with the same start one after another.
    """

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._fitted: dict[str, Step] = {}
        self._path: list[tuple[str, View]] = []

    def __call__(self, chain: Sequence[Step], target: int = 0) -> View:
        """`target` is the one that supervised steps learn from."""
        key, view = "", View((), self.data)
        for depth, step in enumerate(chain):
            key += f"{step.spec()}{target if step.supervised else ''}"
            if depth >= len(self._path) or self._path[depth][0] != key:
                if key not in self._fitted:
                    self._fitted[key] = step.fitted(
                        view.data.measured([target]) if step.supervised else view.data
                    )
                fitted = self._fitted[key]
                self._path[depth:] = [(key, View((*view.steps, fitted), fitted.onto(view.data)))]
            view = self._path[depth][1]
        return view
