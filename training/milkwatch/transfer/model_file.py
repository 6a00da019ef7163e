"""From the parent's model file to the new one: the maps, the parent's graph behind them, and a new card."""

from collections.abc import Sequence
from dataclasses import replace

import ndonnx as ndx
import numpy as np
import onnx
import spox
from scipy import sparse
from threadpoolctl import threadpool_limits

from milkwatch import columns
from milkwatch.data.spectra import Spectra, fingerprints
from milkwatch.export.model_file import AGREEMENT, probe_of, with_card
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, operators
from milkwatch.transfer.fitting import Transfer, fit
from milkwatch.transfer.pairs import paired
from milkwatch.transfer.scoring import Outputs, ParentModel
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError, alignment
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Axis, Card, Errors, Probe, Record
from milkwatch_edge.model.runner import INPUT, Model


class Disagreement(Record):
    """Root mean squares of the secondary's predictions less the primary's. `before` is null where there were none."""

    before: float | None
    after: float


class TransferRecord(Record):
    """The card's `transfer` key. `parent` is the old model's id, and `earlier` its record if it too was transferred."""

    parent: str
    samples: list[str]
    left_out: dict[str, list[str]]
    predicting: list[dict[str, float | None]]
    watching: dict[str, float | None]
    disagreement: dict[str, Disagreement]
    earlier: TransferRecord | None


def _record(parent: Model, transfer: Transfer) -> TransferRecord:
    card = parent.card
    places: dict[str, int | slice] = {target.name: j for j, target in enumerate(card.targets)}
    if card.classes:
        places[f"{card.classes.name}_probability"] = slice(len(card.targets), None)
    watching, *predicting = (
        {name: _finite(value) for name, value in setting._asdict().items()}
        for setting in (transfer.watching_setting, *transfer.predicting_settings)
    )
    return TransferRecord(
        parent=parent.id,
        samples=transfer.pairs.names,
        left_out={reason: names for reason, names in transfer.pairs.left_out.items() if names},
        predicting=predicting,
        watching=watching,
        disagreement={
            name: Disagreement(before=_finite(_rms(transfer.before[:, j])), after=_rms(transfer.after[:, j]))
            for name, j in places.items()
        },
        earlier=TransferRecord.model_validate(card.transfer) if card.transfer else None,
    )


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None


def transfer(content: bytes, primary: Spectra, secondary: Spectra, *, name: str) -> bytes:
    """From a model file for the primary instrument, one that takes the secondary's raw spectra."""
    parent = ParentModel(content)
    pairs = paired(primary, secondary)
    with threadpool_limits(1):  # for the same bytes on any number of cores
        scans = replace(pairs.primary, x=_axis_map(parent, primary)(pairs.primary.x))
        _check_primary(parent, scans.x, columns.source(primary))
        fitted = fit(parent, replace(pairs, primary=scans), _axis_map(parent, secondary))
        secondary = replace(secondary, unit=secondary.unit or parent.card.axis.unit)
        return _checked_file(parent, fitted, secondary, name)


def _check_primary(model: Model, x: Floats, source: str) -> None:
    """Refuse primary spectra that the model mostly flags. Swapped files would give wrong numbers marked good."""
    unknown = sum(verdict.quality == "bad" or "q" in verdict.reasons for verdict in model.assess(x))
    if unknown > len(x) / 2:
        raise InputError(
            f"{source}: the model flags {unknown} of these {len(x)} spectra as unlike its own, so its predictions "
            "of them are no reference; give as --primary the instrument, in the state, that the model is for"
        )


def _axis_map(model: Model, spectra: Spectra) -> Affine:
    """The map from these spectra's axis to the model's. It also refuses a unit or signal that is not the model's."""
    source = columns.source(spectra)
    for have, want in ((spectra.unit, model.card.axis.unit), (spectra.signal, model.card.axis.signal)):
        if have and want and have != want:
            raise InputError(
                f"{source}: its spectra are in {have}, and the model's in {want}; export them in {want}"
            )
    try:
        align = alignment(spectra.axis, model.axis)
    except AxisError as error:
        raise InputError(
            f"{source}: {error}; export the spectra over the model's whole range and nearer its step, "
            "or train the model on what both instruments measure"
        ) from None
    channels, taps = align.columns.shape
    entries = align.weights.ravel(), (align.columns.ravel(), np.repeat(np.arange(channels), taps))
    return Affine.banded(sparse.csc_array(entries, shape=(align.points, channels)))


def _checked_file(parent: ParentModel, transfer: Transfer, secondary: Spectra, name: str) -> bytes:
    """The new file's content. Raises InputError unless onnxruntime reproduces Python on the pairs."""
    x = transfer.pairs.secondary.x
    expected = transfer.outputs(x, lambda *both: [parent.run_with_guards(each) for each in both])
    proto = _graph(onnx.load_from_string(parent.content), transfer, x.shape[1])
    written = with_card(proto, _card(parent, transfer, secondary, name=name, probe=probe_of(x, expected)))
    try:
        for output, got in Model(written).run(x).items():
            margin = AGREEMENT * np.abs(expected[output]).max(axis=0)
            if not (np.abs(got - expected[output]) <= margin + 1e-12).all():
                raise InputError(f"`{output}` differs by more than {AGREEMENT:g} of its size")
    except InputError as error:
        raise InputError(
            f"the compiled transfer is not the fitted one, so it was not written: {error}"
        ) from None
    return written


def _graph(parent: onnx.ModelProto, transfer: Transfer, channels: int) -> onnx.ModelProto:
    op = operators()

    def both(*spectra: Array) -> Sequence[Outputs]:
        """The two sets go through as one batch, so that the file holds the parent once."""
        batch = op.concat([each.unwrap_spox() for each in spectra], axis=0)
        outputs = spox.inline(parent)(batch)
        halves = {name: op.split(output, num_outputs=2, axis=0) for name, output in outputs.items()}
        return [{name: ndx.asarray(pair[half]) for name, pair in halves.items()} for half in range(2)]

    x = ndx.argument(shape=("N", channels), dtype=ndx.float64)
    return ndx.build({INPUT: x}, transfer.outputs(x, both))


def _card(parent: Model, transfer: Transfer, secondary: Spectra, name: str, probe: Probe) -> Card:
    old = parent.card
    t2, q = transfer.limits.tolist()
    targets = []
    for target, added in zip(old.targets, transfer.after.T, strict=False):  # the classes' columns follow
        keys = ("validation", "validation_with_screened")
        errors = {key: _combined_errors(getattr(target, key), added) for key in keys}
        targets.append(target.model_copy(update=errors))
    seen = {*old.training.fingerprints.split(), *fingerprints(transfer.pairs.secondary.x)}
    simulated = old.training.simulated or secondary.simulated
    training = {"fingerprints": " ".join(sorted(seen)), "simulated": simulated}
    changes = {
        "name": name,
        "axis": Axis(values=tuple(secondary.axis), unit=secondary.unit, signal=secondary.signal),
        "targets": tuple(targets),
        "limits": old.limits.model_copy(update={"t2": t2, "q": q}),
        "disturbances": transfer.disturbances,
        "training": old.training.model_copy(update=training),
        "probe": probe,
        "transfer": _record(parent, transfer).model_dump(mode="json"),
    }
    return old.model_copy(update=changes)


def _combined_errors(own: Errors, added: Floats) -> Errors:
    """The parent's errors with the transfer's, taken as independent."""
    rmse = float(np.hypot(own.rmse, _rms(added)))
    return Errors(
        rows=own.rows,
        rmse=rmse,
        bias=own.bias + added.mean(),
        median_absolute=np.hypot(own.median_absolute, np.median(np.abs(added))),
        r2=1 - (1 - own.r2) * (rmse / own.rmse) ** 2,
    )
