"""The model file: the compiled graph with its card, checked against the Python pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import onnx
from threadpoolctl import threadpool_limits

from milkwatch.calibration.cross_validation import errors
from milkwatch.calibration.fitting import Calibration
from milkwatch.columns import key
from milkwatch.data.spectra import data_hash, fingerprints
from milkwatch.export.compiler import graph
from milkwatch.monitor.guards import GUARDS
from milkwatch.pipelines.blend import summary
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import (
    METADATA_KEY,
    Axis,
    Card,
    Disturbances,
    Limits,
    Probe,
    Screened,
    Target,
    Training,
)
from milkwatch_edge.model.runner import Model

AGREEMENT = 1e-6  # of a target's SD, or of a statistic's limit
LIBRARIES = ("milkwatch", "numpy", "scipy", "scikit-learn", "ndonnx", "onnx", "onnxruntime")


@dataclass(frozen=True)
class Labels:
    """The card's descriptive fields, which a calibration lacks. `held_out_by` is what the folds kept together."""

    name: str
    samples: Sequence[str] | None = None
    held_out_by: str = "sample"
    axis_unit: AxisUnit | None = None
    signal: Signal | None = None
    simulated: bool = False


def model_file(calibration: Calibration, labels: Labels) -> bytes:
    """The file's content. Raises InputError unless onnxruntime reproduces Python on the training spectra."""
    broken = [exclusion.row for exclusion in calibration.exclusions if exclusion.target is None]
    kept = np.delete(np.arange(len(calibration.data)), broken)
    with threadpool_limits(1):  # for the same bytes on any number of cores
        proto = graph(calibration)
        card = _card(calibration, labels, _probe(calibration.data.x, kept))
    content = with_card(proto, card)
    try:
        model = Model(content)
        for rows in np.array_split(kept, len(kept) // 1000 + 1):
            _compare(calibration, model, calibration.data.x[rows])
    except InputError as error:
        raise InputError(
            f"the compiled model is not the fitted one, so it was not written: {error}"
        ) from None
    return content


def with_card(proto: onnx.ModelProto, card: Card) -> bytes:
    """The bytes of a model file, with the card in the graph's metadata."""
    onnx.helper.set_model_props(proto, {METADATA_KEY: card.model_dump_json()})
    content: bytes = proto.SerializeToString()
    return content


def probe_of(x: Floats, outputs: Mapping[str, Floats]) -> Probe:
    """The first of the spectra x, with those of its outputs that a load checks."""
    expected = {name: tuple(rows[0].ravel()) for name, rows in outputs.items() if name != GUARDS}
    return Probe(spectrum=tuple(x[0]), outputs=expected)


def _probe(x: Floats, kept: Indices) -> Floats:
    """A training spectrum [1, channels] with a trace of noise, so that no output is mere rounding error."""
    noise = np.random.default_rng(0).standard_normal(x.shape[1])
    probe: Floats = x[kept[:1]] + 1e-4 * x[kept[:100]].std(axis=0) * noise
    return probe


def _compare(calibration: Calibration, model: Model, x: Floats) -> None:
    """Raise InputError if an output of the file differs from Python's, relative to that output's scale."""
    wanted = calibration.outputs(x)
    t2, q = calibration.monitor.limits
    spreads = np.nanstd(calibration.trusted, axis=0)
    if calibration.linearity_guard:  # its penalty magnifies the predictions' rounding error in Q
        gain = 1 + 2 * np.max(spreads / calibration.linearity_guard.limits)
        q = np.where(wanted["q"] > q, gain * wanted["q"], q)
    scales = {"t2": t2, "t2_bands": t2, "q": q, "q_bands": np.reshape(q, (-1, 1)), "probabilities": 1.0}
    scales |= {
        "residuals": 1.0,
        "matches": 1.0,
        "disturbances": [kind.sd for kind in calibration.sizes.kinds],
    }
    if calibration.errors:
        scales["errors"] = calibration.errors.widths + calibration.errors.sds
    for name, got in model.run(x).items():
        expected = wanted[name]
        scale = np.maximum(expected, 1) if name == "novelty" else scales.get(name, spreads)
        worst = np.max(np.abs(got - expected) / scale)
        if not worst <= AGREEMENT:
            raise InputError(f"`{name}` differs by {worst:.1e} of its scale, and {AGREEMENT:g} is allowed")


def _card(calibration: Calibration, labels: Labels, probe: Floats) -> Card:
    data = calibration.data
    monitor = calibration.monitor
    recipe = calibration.recipe
    watched = calibration.window.axis_
    return Card(
        name=labels.name,
        axis=Axis(
            values=tuple(data.axis),
            unit=labels.axis_unit or recipe.units.axis,
            signal=labels.signal or recipe.units.signal,
        ),
        targets=tuple(_target(calibration, j) for j in range(len(data.targets))),
        classes=calibration.identification.classes if calibration.identification else None,
        limits=Limits(
            t2=monitor.limits[0],
            q=monitor.limits[1],
            confidence=recipe.monitor.confidence,
            monitor=recipe.monitor.kind,
            components=monitor.statistics.subspace.rotations.shape[1],
            bands=tuple((watched[band].min(), watched[band].max()) for band in monitor.statistics.bands),
        ),
        disturbances=Disturbances(
            kinds=calibration.sizes.kinds,
            error_sds=tuple(calibration.errors.sds) if calibration.errors else (),
            axis=tuple(watched),
        ),
        training=Training(
            sha256=data_hash(data.axis, data.x, data.y, data.classes.numbers if data.classes else ()),
            rows=len(data),
            samples=len(np.unique(data.samples)),
            folds=f"{calibration.folds} folds by {labels.held_out_by}",
            simulated=labels.simulated,
            fingerprints=" ".join(sorted(set(fingerprints(data.x)))),
            screened=tuple(
                Screened(
                    row=e.row + 1,
                    sample=labels.samples[e.row] if labels.samples else str(e.row + 1),
                    target=e.target,
                    reason=e.reason,
                )
                for e in calibration.exclusions
            ),
        ),
        recipe=recipe.model_dump(mode="json", exclude_none=True),
        versions={library: version(library) for library in LIBRARIES},
        probe=probe_of(probe, calibration.outputs(probe)),
    )


def _target(calibration: Calibration, j: int) -> Target:
    name = calibration.data.targets[j]
    trusted = calibration.trusted[:, j]
    predicted = calibration.held_out[:, j]
    with_screened = np.where(np.isnan(predicted), np.nan, calibration.data.y[:, j])
    units = calibration.recipe.units
    return Target(
        name=name,
        unit={key(target): unit for target, unit in units.targets.items()}.get(key(name), units.default),
        minimum=np.nanmin(trusted),
        maximum=np.nanmax(trusted),
        validation=errors(predicted, trusted),
        validation_with_screened=errors(predicted, with_screened),
        method=summary(calibration.blends[j]),
    )
