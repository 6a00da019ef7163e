"""What a transferred model's card says about its transfer."""

import numpy as np

from milkwatch.transfer.fitting import Transfer
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.card import Record
from milkwatch_edge.model.runner import Model


class Disagreement(Record):
    """Root mean squares of the secondary's predictions less the primary's. `before` is null where there were none."""

    before: float | None
    after: float


class TransferRecord(Record):
    """`parent` is the old model's id, and `earlier` its own record if it too was transferred."""

    parent: str
    samples: list[str]
    left_out: dict[str, list[str]]
    predicting: list[dict[str, float | None]]
    watching: dict[str, float | None]
    disagreement: dict[str, Disagreement]
    earlier: TransferRecord | None


def describe(parent: Model, transfer: Transfer) -> TransferRecord:
    card = parent.card
    places: dict[str, int | slice] = {target.name: j for j, target in enumerate(card.targets)}
    if card.classes:
        places[f"{card.classes.name}_probability"] = slice(len(card.targets), None)
    watching, *predicting = (
        {name: _finite(value) for name, value in setting._asdict().items()}
        for setting in (transfer.watched, *transfer.chosen)
    )
    return TransferRecord(
        parent=parent.id,
        samples=transfer.pairs.names,
        left_out={reason: names for reason, names in transfer.pairs.left_out.items() if names},
        predicting=predicting,
        watching=watching,
        disagreement={
            name: Disagreement(
                before=_finite(rms(transfer.before[:, place])), after=rms(transfer.after[:, place])
            )
            for name, place in places.items()
        },
        earlier=TransferRecord.model_validate(card.transfer) if card.transfer else None,
    )


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None
