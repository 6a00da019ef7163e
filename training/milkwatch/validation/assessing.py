"""A model's verdicts on a table of spectra, by the same rules as the daemon's."""

from milkwatch.columns import source
from milkwatch.data.spectra import Spectra
from milkwatch_edge.axis import AxisError, AxisUnit, Signal
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Verdict, bad


def assess(model: Model, spectra: Spectra) -> list[Verdict]:
    """Align the spectra to the model's axis, and return the model's verdict on each row."""
    check_kind(spectra, model.card.axis.unit, model.card.axis.signal, "the model")
    try:
        verdicts = model.assess(spectra.on_axis(model.axis).values)
    except AxisError as error:
        raise InputError(f"{source(spectra)}: {error}; export the spectra on the model's axis") from None
    return [
        bad("malformed", spectra.unread[place]) if place in spectra.unread else verdict
        for place, verdict in zip(spectra.places, verdicts, strict=True)
    ]


def check_kind(spectra: Spectra, unit: AxisUnit | None, signal: Signal | None, owner: str) -> None:
    """Raise `InputError` if the files state another unit or signal than `owner`, such as "the model", does."""
    for have, want in ((spectra.unit, unit), (spectra.signal, signal)):
        if have and want and have != want:
            raise InputError(
                f"{source(spectra)}: the spectra are in {have}, and {owner} is for {want}; export them in {want}"
            )
