"""From a table of spectra to a model file's content."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milkwatch import columns
from milkwatch.calibration.adequacy import FEWEST_SAMPLES
from milkwatch.calibration.fitting import Calibration, calibrate
from milkwatch.calibration.recipe import Recipe
from milkwatch.data.dataset import Dataset, Membership, codes
from milkwatch.data.folds import joined
from milkwatch.data.spectra import Spectra
from milkwatch.export.model_file import Labels, model_file
from milkwatch.numerics.parallel import Progress
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.verdict import UNKNOWN

DAY_SECONDS = 86400


def train(
    spectra: Spectra,
    targets: Sequence[str],
    *,
    name: str,
    recipe: Recipe | None = None,
    group: str | None = None,
    classify: str | None = None,
    progress: Progress | None = None,
) -> tuple[bytes, Calibration]:
    """The model file's content, and the calibration behind it, for the columns `targets` and `classify`.

    Rows with the same text in the column `group` are held out together.
    """
    data, held_out_by = dataset(spectra, targets, group, classify)
    recipe = recipe or Recipe()
    for substance, signature in recipe.monitor.signatures.items():
        signature.check_units(
            spectra.unit or recipe.units.axis, spectra.signal or recipe.units.signal, substance
        )
    calibration = calibrate(data, recipe, progress)
    if progress:
        progress("Compiling and checking", 0, 1)
    labels = Labels(
        name,
        samples=columns.samples(spectra),
        held_out_by=held_out_by,
        axis_unit=spectra.unit,
        signal=spectra.signal,
        simulated=spectra.simulated,
    )
    return model_file(calibration, labels), calibration


def dataset(
    spectra: Spectra, targets: Sequence[str], group: str | None = None, classify: str | None = None
) -> tuple[Dataset, str]:
    """The table's numbers, and what its groups are: the `group` column, days if there are enough, or samples."""
    if not (targets or classify) or len(set(map(columns.key, targets))) < len(targets):
        raise InputError("name each target once, as in --target fat --target protein")
    y = np.array([columns.numbers(spectra, target) for target in targets]).reshape(-1, len(spectra)).T.copy()
    samples = _numbered(columns.samples(spectra))
    headers = {columns.key(header): header for header in reversed(list(spectra.columns))}
    names = tuple(headers[columns.key(target)] for target in targets)
    data = Dataset(spectra.axis, spectra.values, y, samples=samples, groups=samples, targets=names)
    if classify is not None:
        cells = columns.text(spectra, classify)
        data = replace(data, classes=_membership(headers[columns.key(classify)], cells, spectra.places))
    if group is not None:
        cells = [cell.strip() for cell in columns.text(spectra, group)]
        if "" in cells:
            raise InputError(
                f"{spectra.places[cells.index('')]}, column {group!r}: it is blank; give every row a group"
            )
        return replace(data, groups=joined(_numbered(cells), samples)), headers[columns.key(group)]
    if (times := columns.times(spectra)) is not None and (days := _days(data, times)) is not None:
        return replace(data, groups=days), "day"
    return data, "sample"


def _membership(name: str, cells: Sequence[str], places: Sequence[str]) -> Membership:
    """Each row's class. Labels that differ only in case or spacing are one class, spelled as it first appears."""
    spelled = {columns.key(cell): cell.strip() for cell in reversed(cells) if cell.strip()}
    for cell, place in zip(cells, places, strict=True):
        if len(cell) > 100 or columns.key(cell) == UNKNOWN:
            raise InputError(
                f"{place}, column {name!r}: a class needs a name of up to 100 characters "
                f"other than {UNKNOWN!r}; leave the cell empty if it is not known"
            )
    numbers = {key: number for number, key in enumerate(sorted(spelled))}
    labels = tuple(spelled[key] for key in numbers)
    classes = np.array([numbers.get(columns.key(cell), -1) for cell in cells], dtype=np.intp)
    return Membership(name, labels, classes)


def _numbered(labels: Sequence[str]) -> Indices:
    """Labels numbered as they first appear, so that renaming samples leaves the model as it is."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], dtype=np.intp)


def _days(data: Dataset, times: Floats) -> Indices | None:
    """Each sample's first UTC day, unless holding out a day would leave too little of some target or class."""
    first = np.full(data.samples.max() + 1, np.inf)
    np.fmin.at(first, data.samples, times // DAY_SECONDS)
    days = codes(first)
    for rows in data.strata().T:
        counts = np.bincount(days[np.unique(data.samples[rows])], minlength=1)
        needed = max(FEWEST_SAMPLES, 0.4 * counts.sum())
        if np.count_nonzero(counts) < 3 or counts.sum() - counts.max() < needed:
            return None
    return days[data.samples]
