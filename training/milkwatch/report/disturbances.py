"""The training report's account of disturbances: how far each moves the predictions, and when it is flagged."""

from collections.abc import Iterator

import numpy as np

from milkwatch.calibration.fitting import Calibration
from milkwatch.data.disturbances import changes, usual_sizes
from milkwatch.report.page import Cell, Table
from milkwatch.report.wording import with_unit
from milkwatch.validation.profile import LOD_SDS
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.card import Card
from milkwatch_edge.model.causes import size_text

SPECTRA = 20
MULTIPLES = 2.0 ** np.arange(-3, 6)  # of a disturbance's usual size


def disturbance_tables(calibration: Calibration, card: Card, typical: Floats) -> Iterator[Table]:
    """From a few of the training spectra [n, channels], disturbed in simulation."""
    x = typical[:: len(typical) // SPECTRA + 1]
    axis = calibration.data.axis
    before = calibration.outputs(x)
    sizes = usual_sizes(axis)
    rows: list[list[Cell]] = []
    for name, change in changes(x, axis).items():
        outputs = calibration.outputs(
            np.vstack([x + multiple * sizes[name] * change for multiple in MULTIPLES])
        )
        beyond = (outputs["t2"] > card.limits.t2) | (outputs["q"] > card.limits.q)
        flagged = MULTIPLES[beyond.reshape(len(MULTIPLES), -1).mean(axis=1) > 0.5] * sizes[name]
        moves = []
        if card.targets:
            at_usual_size = outputs["values"].reshape(len(MULTIPLES), len(x), -1)[MULTIPLES == 1][0]
            moves = np.median(at_usual_size - before["values"], axis=0).tolist()
        limit = size_text(card, name, flagged[0]) if flagged.size else "not flagged"
        rows.append([f"{name.capitalize()} of {size_text(card, name, sizes[name])}", *moves, limit])
    header = [
        "Disturbance",
        *(with_unit(target.name, target.unit) for target in card.targets),
        "Flagged from",
    ]
    note = (
        "Each target's column has how far it moves. Below the size that is flagged, the interval widens by what the "
        "spectrum shows of that. A small gain can look just like other milk, and then it shows nothing."
    )
    yield Table("Simulated disturbances of the instrument", header, rows, note=note)

    screened = [kind for kind in calibration.sizes.kinds if kind.limit]
    limits = [
        [
            kind.name,
            *(size_text(card, kind.name, size) for size in (LOD_SDS * kind.sd, kind.limit or 0)),
        ]
        for kind in screened
    ]
    note = f"The limit of detection is {LOD_SDS} SDs of the estimate on held-out spectra."
    yield Table(
        "Screened in every reading", ("What", "Limit of detection", "Flagged from"), limits, note=note
    )
