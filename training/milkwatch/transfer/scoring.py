"""Scoring the settings of a transfer on held-out pairs."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from milkwatch.monitor.guards import GUARDS
from milkwatch.monitor.intervals import distance
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array
from milkwatch.transfer.pairs import Pairs
from milkwatch.transfer.standardisation import Filters, Setting, Standardiser
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.model.runner import INPUT, Model, open_session
from milkwatch_edge.model.verdict import LARGEST

PREDICTIONS = ("values", "probabilities")
BATCH = 8  # scans mapped at once: more save little time, and each holds a spectrum for every candidate

Outputs = Mapping[str, Array]


class Parent(Model):
    """A model with its file's `content`, and with the one output that only a transfer reads."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.content = content

    def everything(self, x: Floats) -> dict[str, Floats]:
        """What `run` gives, and the ratios of the guards if the file has any."""
        session, outputs = open_session(self.content), self.run(x)
        if any(output.name == GUARDS for output in session.get_outputs()):
            (outputs[GUARDS],) = session.run([GUARDS], {INPUT: x})
        return outputs


def predictions(outputs: Outputs) -> Floats:
    """[N, targets + classes]."""
    return np.column_stack([outputs[name] for name in PREDICTIONS if name in outputs])


class Trial:
    """Settings tried on the secondary's single scans, as the line will send them, with their sample held out."""

    def __init__(self, model: Model, filters: Filters, pairs: Pairs, onto: Affine) -> None:
        self._model, self._filters, self._pairs = model, filters, pairs
        self.x: Floats = onto(pairs.secondary.x)
        self._primary, self._secondary = pairs.primary.means(pairs.primary.x), pairs.secondary.means(self.x)
        self.reference = model.run(pairs.primary.x)
        self.wanted = pairs.primary.means(predictions(self.reference))

    def standardiser(self, samples: Mask | slice = slice(None)) -> Standardiser:
        return Standardiser(self._filters, self._primary[samples], self._secondary[samples])

    def held_out(self, candidates: Sequence[Setting], measure: Callable[[Floats, int], Floats]) -> Floats:
        """[candidates, scans, ...]: `measure` of each scan's mapped spectra [candidates, p] and its sample."""
        samples = self._pairs.secondary.samples
        measured = {row: measure(mapped, samples[row]) for row, mapped in self._scans(candidates)}
        return np.stack([measured[row] for row in range(len(samples))], axis=1)

    def mapped(self, chosen: Sequence[Setting]) -> Floats:
        """[scans, p]: what the mean of these settings' maps makes of each scan."""
        spectra: Floats = self.held_out(chosen, lambda x, _: x).mean(axis=0)
        return spectra

    def errors(self, candidates: Sequence[Setting]) -> Floats:
        """[candidates, scans, predictions]: the predictions less the primary's, and huge where there is none."""
        errors = self.held_out(
            candidates, lambda x, sample: predictions(self._model.run(x)) - self.wanted[sample]
        )
        return np.nan_to_num(errors, nan=LARGEST, posinf=LARGEST, neginf=LARGEST)

    def misfits(self, candidates: Sequence[Setting]) -> Floats:
        """[candidates, scans]: how far each is from the primary's spectrum, as the monitor measures distance.

        The difference is added to the mean spectrum, so a map gains nothing by making spectra look ordinary.
        """
        limits, mean = self._model.card.limits, self._primary.mean(axis=0)

        def misfit(mapped: Floats, sample: int) -> Floats:
            outputs = self._model.run(
                mean + np.outer([1, -1], mapped - self._primary[sample]).reshape(-1, mean.size)
            )
            both = distance(outputs, np.array([limits.t2, limits.q])).reshape(2, -1)
            return np.asarray(np.nan_to_num(both.mean(axis=0), nan=LARGEST))

        return self.held_out(candidates, misfit)

    def _scans(self, candidates: Sequence[Setting]) -> Iterator[tuple[int, Floats]]:
        for held in self._pairs.folds():
            standardiser = self.standardiser(~held)
            rows = np.flatnonzero(held[self._pairs.secondary.samples]).tolist()
            for batch in (rows[start : start + BATCH] for start in range(0, len(rows), BATCH)):
                yield from zip(
                    batch, standardiser.apply(candidates, self.x[batch]).swapaxes(0, 1), strict=True
                )
