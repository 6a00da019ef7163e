"""Files in, `Spectra` out. Every command reads its spectra here."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from milkwatch.data.spectra import Spectra
from milkwatch.io.combine import check_kinds, combine
from milkwatch.io.files import read_file
from milkwatch.io.reference import grouped, joined
from milkwatch.io.results import read_results
from milkwatch.io.settings import Input
from milkwatch.io.sources import expanded, sample_name
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

__all__ = ["Input", "read_spectra"]


def read_spectra(
    paths: str | Path | Iterable[str | Path],
    settings: Input | None = None,
    *,
    reference: str | Path | None = None,
    onto: Floats | None = None,
) -> Spectra:
    """The spectra in files, folders and patterns, in the order given, with the lab results in `reference`.

    `onto` is the axis of a model that is to assess them. An unreadable row or file is then one row of NaN, listed
    in `unread`. No folder or pattern yields the reference.
    """
    settings = settings or Input()
    given = [Path(paths)] if isinstance(paths, str | Path) else [*map(Path, paths)]
    files, notes = expanded(given, [Path(reference)] if reference else [])
    if onto is not None and len(files) > 1:
        parts = _each_onto(files, settings, onto)
    else:
        parts = [read_file(f, settings, alone=files == given[:1], forgiving=onto is not None) for f in files]
    spectra = combine([*zip(map(str, files), parts, strict=True)])
    spectra = replace(spectra, notes=[*notes, *spectra.notes])
    if settings.replicates:
        spectra = grouped(spectra, settings.replicates)
    if reference:
        spectra = joined(spectra, read_results(Path(reference), settings), settings.window)
    return spectra


def _each_onto(files: Sequence[Path], settings: Input, axis: Floats) -> list[Spectra]:
    """Each file straight onto the model's axis, so that no file's numbers depend on another file."""
    parts, read = [], []
    for path in files:
        try:
            part = read_file(path, settings, alone=False, forgiving=True)
            read.append((str(path), part))
            parts.append(part.on_axis(axis))
        except InputError as error:
            if not path.exists():
                raise
            why = str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
            if read and read[-1][0] == str(path):
                lost = replace(part, axis=axis, values=np.full((len(part), axis.size), np.nan))
            else:
                lost = Spectra(
                    axis, np.full((1, axis.size), np.nan), [str(path)], {"sample": [sample_name(path)]}
                )
            parts.append(replace(lost, unread=dict.fromkeys(lost.places, why), notes=[why]))
    check_kinds(read)
    if all(len(part.unread) == len(part) for part in parts):
        raise InputError(parts[0].notes[-1])
    return parts
