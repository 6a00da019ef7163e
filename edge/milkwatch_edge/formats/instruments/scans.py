"""What a reader of an instrument's own format returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal


@dataclass(frozen=True)
class Scans:
    """`values` is [spectra, points] on `axis`, in the file's own order.

    `names` and `times` (ISO text) have one entry for each spectrum, or none where the file gives none.
    `notes` say what the reader chose, such as which block.
    """

    format: str
    axis: Floats
    values: Floats
    unit: AxisUnit | None = None
    signal: Signal | None = None
    names: Sequence[str] = ()
    times: Sequence[str] = ()
    notes: Sequence[str] = ()
