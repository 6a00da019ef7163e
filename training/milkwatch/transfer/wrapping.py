"""The new model file: the maps, the parent's graph behind them, and a card for the new instrument."""

from collections.abc import Sequence

import ndonnx as ndx
import numpy as np
import onnx
import spox

from milkwatch.data.fingerprints import fingerprints
from milkwatch.data.spectra import Spectra
from milkwatch.export.model_file import AGREEMENT, probe_of, with_card
from milkwatch.numerics.arrays import Array, operators
from milkwatch.transfer.fitting import Transfer
from milkwatch.transfer.parent import Parent
from milkwatch.transfer.record import describe, rms
from milkwatch.transfer.trial import Outputs
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Axis, Card, Errors, Probe
from milkwatch_edge.model.runner import INPUT, Model


def model_file(parent: Parent, transfer: Transfer, secondary: Spectra, name: str) -> bytes:
    """Raises InputError unless onnxruntime reproduces Python on the pairs."""
    x = transfer.pairs.secondary.x
    expected = transfer.outputs(x, lambda *both: [parent.everything(each) for each in both])
    proto = _graph(onnx.load_from_string(parent.content), transfer, x.shape[1])
    written = with_card(proto, _card(parent, transfer, secondary, name, probe_of(x, expected)))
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
        halves = {
            name: op.split(output, num_outputs=2, axis=0)
            for name, output in spox.inline(parent)(batch).items()
        }
        return [{name: ndx.asarray(pair[half]) for name, pair in halves.items()} for half in range(2)]

    x = ndx.argument(shape=("N", channels), dtype=ndx.float64)
    return ndx.build({INPUT: x}, transfer.outputs(x, both))


def _card(parent: Model, transfer: Transfer, secondary: Spectra, name: str, probe: Probe) -> Card:
    old, (t2, q) = parent.card, transfer.limits.tolist()
    seen = {*old.training.fingerprints.split(), *fingerprints(transfer.pairs.secondary.x)}
    targets = [
        target.model_copy(
            update={
                key: _joined(getattr(target, key), errors)
                for key in ("validation", "validation_with_screened")
            }
        )
        for target, errors in zip(old.targets, transfer.after.T, strict=False)
    ]
    changes = {
        "name": name,
        "axis": Axis(values=tuple(secondary.axis), unit=secondary.unit, signal=secondary.signal),
        "targets": tuple(targets),
        "limits": old.limits.model_copy(update={"t2": t2, "q": q}),
        "training": old.training.model_copy(
            update={
                "fingerprints": " ".join(sorted(seen)),
                "simulated": old.training.simulated or secondary.simulated,
            }
        ),
        "probe": probe,
        "transfer": describe(parent, transfer).model_dump(mode="json"),
    }
    return old.model_copy(update=changes)


def _joined(own: Errors, added: Floats) -> Errors:
    """The parent's errors with the transfer's, taken as independent."""
    rmse = float(np.hypot(own.rmse, rms(added)))
    return Errors(
        rows=own.rows,
        rmse=rmse,
        bias=own.bias + added.mean(),
        median_absolute=np.hypot(own.median_absolute, np.median(np.abs(added))),
        r2=1 - (1 - own.r2) * (rmse / own.rmse) ** 2,
    )
