"""The rest of a simulated dairy: a PLC that says when the line is cleaned, and a lab that checks some readings."""

from collections.abc import Iterator, Sequence

import orjson

from milkwatch.columns import numbers, samples, text
from milkwatch.data.spectra import Spectra
from milkwatch_edge.model.card import Target

PRODUCT = "cheese milk"
SPECIFICATION = {"fat": [3.5, 7.2], "protein": [3.4, 5.8]}
MAX_CORRECTION = 0.06  # as a share of the target's largest calibrated value
SETTLING_READINGS = 2
LAB_EVERY, LAB_DELAY = 2, 2  # in readings: far busier and quicker than a real lab, to fit in a demo


def settings(targets: Sequence[Target], rate: float) -> str:
    """The lines of the daemon's config for this dairy's instrument."""
    lines = [f"settle_seconds = {(SETTLING_READINGS + 0.5) / rate}", f'products."{PRODUCT}" = {{}}']
    for target in targets:
        lines.append(f"max_correction.{target.name} = {MAX_CORRECTION * target.maximum:.2g}")
        if target.name in SPECIFICATION:
            lines.append(f"specification.{target.name} = {SPECIFICATION[target.name]}")
    return "\n".join(lines)


def notices(stream: Spectra, targets: Sequence[str]) -> Iterator[dict[str, bytes]]:
    """For each row, the messages that go before its spectrum, by the last level of their topic."""
    faults, names = text(stream, "fault"), samples(stream)
    references = {name: numbers(stream, name).tolist() for name in targets}
    modes = ["cleaning" if fault == "cleaning" else "production" for fault in faults]
    for row, mode in enumerate(modes):
        due, checked = {}, row - LAB_DELAY
        if row == 0 or mode != modes[row - 1]:
            due["state"] = orjson.dumps({"mode": mode, "product": PRODUCT})
        if checked >= 0 and checked % LAB_EVERY == 0 and faults[checked] in ("", "worn cell"):
            values = {name: column[checked] for name, column in references.items()}
            due["reference"] = orjson.dumps({"id": names[checked], "values": values})
        yield due
