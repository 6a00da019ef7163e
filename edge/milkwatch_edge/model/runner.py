"""Loading a model file, testing it on its probe spectrum, and assessing spectra with it."""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError, check_channels
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import METADATA_KEY, parse_card
from milkwatch_edge.model.verdict import Verdict, judge, refusals

INPUT = "spectra"
# onnxruntime keeps the memory of its largest batch for good, so a batch holds at most this many numbers.
BATCH_VALUES = 1 << 16
PROBE_TOLERANCE = 1e-5


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    """A session on one thread: the default pools spin, at many times the CPU per spectrum."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class Model:
    """A model file that has passed its self-test. `id` is its name and the start of the file's SHA-256."""

    def __init__(self, content: bytes) -> None:
        try:
            self._session = open_session(content)
            metadata = self._session.get_modelmeta().custom_metadata_map
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise InputError(f"it is not a readable ONNX file ({error})") from None
        if METADATA_KEY not in metadata:
            raise InputError("it has no milkwatch card; make the model with `milkwatch train`")
        self.card = parse_card(metadata[METADATA_KEY])
        self.id = f"{self.card.name}@{hashlib.sha256(content).hexdigest()[:8]}"
        self.axis: Floats = np.array(self.card.axis.values)
        targets = (len(self.card.targets),)
        bands = (len(self.card.limits.bands),)
        self._shapes = {"t2": (), "q": (), "q_bands": bands, "t2_bands": bands}
        if self.card.targets:
            self._shapes |= {"values": targets, "low": targets, "high": targets}
        if self.card.classes:
            self._shapes |= {"probabilities": (len(self.card.classes.labels),), "novelty": ()}
        if disturbances := self.card.disturbances:
            kinds = (len(disturbances.kinds),)
            self._shapes |= {"disturbances": kinds, "matches": kinds, "residuals": (len(disturbances.axis),)}
            if self.card.targets:
                self._shapes["errors"] = (len(disturbances.error_sds),)
        self._run_probe()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return cls(Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"{path}: cannot read the model: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def run(self, spectra: Floats) -> dict[str, Floats]:
        """The graph's outputs, by name, for float64 [N, channels] with N at least 1."""
        names = list(self._shapes)
        rows = max(1, BATCH_VALUES // self.axis.size)
        parts = [
            self._session.run(names, {INPUT: spectra[start : start + rows]})
            for start in range(0, len(spectra), rows)
        ]
        whole = parts[0] if len(parts) == 1 else [np.concatenate(part) for part in zip(*parts, strict=True)]
        return dict(zip(names, whole, strict=True))

    def assess(self, spectra: Floats) -> list[Verdict]:
        """One verdict for each row of [N, channels], on the model's axis. No row affects another."""
        check_channels(spectra, self.axis)
        spectra = np.asarray(spectra, dtype=np.float64)
        if spectra.ndim != 2 or spectra.shape[1] != self.axis.size:
            raise AxisError(f"the model takes rows of {self.axis.size} values, not shape {spectra.shape}")
        refused = refusals(spectra)
        usable = np.delete(spectra, list(refused), axis=0) if refused else spectra
        judged = iter(judge(self.card, self.run(usable)) if len(usable) else ())
        return [refused.get(row) or next(judged) for row in range(len(spectra))]

    def _run_probe(self) -> None:
        try:
            outputs = self.run(np.array([self.card.probe.spectrum]))
        except Exception as error:
            raise InputError(f"it fails on its own probe spectrum ({error})") from None
        for name, shape in self._shapes.items():
            expected = np.array(self.card.probe.outputs.get(name, ()))
            margin = PROBE_TOLERANCE * np.abs(expected).max(initial=0)
            if (
                np.shape(outputs[name]) != (1, *shape)
                or outputs[name].size != expected.size
                or not (np.abs(outputs[name].ravel() - expected) <= margin).all()
            ):
                raise InputError(f"its self-test fails: `{name}` is not what its card expects; copy it again")
