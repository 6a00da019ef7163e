"""Numbers, times, verdicts and alarms as the page words them."""

import math
import time
from collections.abc import Sequence

from milkwatch_edge.model.card import Target
from milkwatch_edge.web.markup import Html, joined, tag

NONE = "–"
ALARMS = {
    "outliers": "Many recent spectra are beyond the T² or Q limit.",
    "unusable": "Many recent spectra could not be used.",
    "gaps": "Readings are being lost on the way here.",
    "frozen": "The instrument keeps sending the same spectrum.",
    "silent": "The instrument has stopped sending.",
    "specification": "{} is outside the product's specification.",
    "bias": "Lab results show a large bias in {}.",
    "scatter": "Lab results for {} disagree wildly with the readings.",
    "long_cleaning": "Cleaning has lasted too long. Check that the PLC still sends its state.",
    "long_idle": "The line has been idle too long. Check that the PLC still sends its state.",
}


def titled(target: Target) -> str:
    return f"{target.name} ({target.unit})" if target.unit else target.name


def amount(value: float, target: Target, sign: str = "") -> str:
    """To the second digit of the target's held-out error."""
    return f"{value:{sign}z.{min(max(1 - math.floor(math.log10(target.validation.rmse)), 0), 9)}f}"


def clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def since(then: float) -> str:
    seconds = max(time.time() - then, 0)
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def verdict(quality: str, reasons: Sequence[str]) -> Html:
    return joined([tag(f"strong.{quality}", quality), " ", ", ".join(reasons)])


def alarm(name: str) -> Html:
    kind, _, target = name.partition(":")
    return tag("p.alarm", tag("strong", name), " ", ALARMS.get(kind, "").format(target))
