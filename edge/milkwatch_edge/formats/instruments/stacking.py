"""Make one array of the spectra in a file that gives each its own axis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milkwatch_edge.axis import alignment, checked
from milkwatch_edge.formats.instruments.fields import Unreadable, all_or_none
from milkwatch_edge.formats.instruments.scans import Scans


def stacked(parts: Sequence[Scans]) -> Scans:
    """Single spectra as one set. Differing axes give way to the coarsest, over the range that all cover."""
    if not parts:
        raise Unreadable("it holds no spectrum")
    for kinds in ({part.unit for part in parts}, {part.signal for part in parts}):
        if len(kinds) > 1:
            raise Unreadable(f"its spectra mix {' and '.join(sorted(k or 'another unit' for k in kinds))}")
    axis, rows = parts[0].axis, [part.values for part in parts]
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    if not all(np.array_equal(part.axis, axis) for part in parts):
        axes = [checked(part.axis) for part in parts]
        low, high = max(own.min() for own in axes), min(own.max() for own in axes)
        axis = min((own[(own >= low) & (own <= high)] for own in axes), key=len)
        if axis.size < 2:
            raise Unreadable("its spectra have no range in common")
        rows = [alignment(part.axis, axis)(part.values) for part in parts]
        notes.append(
            f"the spectra have differing axes and were put on their common range, {low:g} to {high:g}"
        )
    return replace(
        parts[0],
        axis=axis,
        values=np.vstack(rows),
        names=all_or_none(["".join(part.names) for part in parts]),
        times=all_or_none(["".join(part.times) for part in parts]),
        notes=notes,
    )
