"""Scoring the settings of a transfer on held-out pairs."""

from collections.abc import Callable, Mapping, Sequence
from itertools import batched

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


class ParentModel(Model):
    """The model that is being transferred, with its file's `content`."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.content = content

    def run_with_guards(self, x: Floats) -> dict[str, Floats]:
        """What `run` gives, and the ratios of the guards if the file has any."""
        outputs = self.run(x)
        session = open_session(self.content)
        if any(output.name == GUARDS for output in session.get_outputs()):
            (outputs[GUARDS],) = session.run([GUARDS], {INPUT: x})
        return outputs


def predictions(outputs: Outputs) -> Floats:
    """The values and the class probabilities side by side, [N, targets + classes]."""
    return np.column_stack([outputs[name] for name in PREDICTIONS if name in outputs])


class SettingScorer:
    """Scores settings on the secondary's single scans, as the line will send them, with their sample held out.

    `x` [scans, p] are those scans on the model's axis. `reference` holds the model's outputs for the primary's scans,
    and `wanted` [samples, predictions] each sample's mean prediction from them.
    """

    def __init__(self, model: Model, filters: Filters, pairs: Pairs, onto: Affine) -> None:
        self._model = model
        self._filters = filters
        self._pairs = pairs
        self.x: Floats = onto(pairs.secondary.x)
        self._primary = pairs.primary.means(pairs.primary.x)
        self._secondary = pairs.secondary.means(self.x)
        self.reference = model.run(pairs.primary.x)
        self.wanted = pairs.primary.means(predictions(self.reference))

    def standardiser(self, samples: Mask | slice = slice(None)) -> Standardiser:
        return Standardiser(self._filters, self._primary[samples], self._secondary[samples])

    def held_out(self, candidates: Sequence[Setting], measure: Callable[[Floats, int], Floats]) -> Floats:
        """[candidates, scans, ...]: `measure` of each scan's mapped spectra [candidates, p] and its sample."""
        samples = self._pairs.secondary.samples
        measured: dict[int, Floats] = {}
        for held in self._pairs.folds():
            standardiser = self.standardiser(~held)
            for rows in batched(np.flatnonzero(held[samples]).tolist(), BATCH, strict=False):
                mapped = standardiser.apply(candidates, self.x[list(rows)])
                measured |= {row: measure(mapped[:, i], samples[row]) for i, row in enumerate(rows)}
        return np.stack([measured[row] for row in range(len(samples))], axis=1)

    def mapped(self, chosen: Sequence[Setting]) -> Floats:
        """[scans, p]: what the mean of these settings' maps makes of each scan."""
        spectra: Floats = self.held_out(chosen, lambda x, _: x).mean(axis=0)
        return spectra

    def errors(self, candidates: Sequence[Setting]) -> Floats:
        """[candidates, scans, predictions]: the predictions less the primary's, and huge where there is none."""
        predicted = self.held_out(candidates, lambda x, _: predictions(self._model.run(x)))
        errors = predicted - self.wanted[self._pairs.secondary.samples]
        return np.nan_to_num(errors, nan=LARGEST, posinf=LARGEST, neginf=LARGEST)

    def misfits(self, candidates: Sequence[Setting]) -> Floats:
        """[candidates, scans]: how far each is from the primary's spectrum, as the monitor measures distance.

        The difference is added to the mean spectrum and subtracted from it, so that a map gains nothing by making
        spectra look ordinary.
        """
        limits = self._model.card.limits
        mean = self._primary.mean(axis=0)

        def misfit(mapped: Floats, sample: int) -> Floats:
            difference = mapped - self._primary[sample]
            outputs = self._model.run(np.vstack([mean + difference, mean - difference]))
            both = distance(outputs, np.array([limits.t2, limits.q])).reshape(2, -1)
            return np.asarray(np.nan_to_num(both.mean(axis=0), nan=LARGEST))

        return self.held_out(candidates, misfit)
