"""The status page: its templates, what they are given, and how they word numbers and times."""

import base64
import hashlib
import math
import time
from importlib.resources import files
from pathlib import Path

import jinja2

from milkwatch_edge.correction.control_chart import MEANINGS
from milkwatch_edge.lines.snapshot import Snapshot
from milkwatch_edge.model.card import Target
from milkwatch_edge.model.causes import CAUSES, RETRAIN
from milkwatch_edge.store.history import read_results
from milkwatch_edge.web import charts

PAUSE_SECONDS = 0.002
NONE = "–"
STYLE = files("milkwatch_edge.web").joinpath("templates/page.css").read_text("utf-8")
POLICY = (
    f"default-src 'none'; style-src 'sha256-{base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()}'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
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


def render(snapshot: Snapshot, instrument: str | None, state_dir: Path) -> str:
    """One instrument's page, or else the overview. It pauses often, to let the loop's thread run."""
    now = time.monotonic()
    given: dict[str, object] = {"snapshot": snapshot, "now": now, "wall_clock": time.time()}
    if line := snapshot.lines.get(instrument or ""):
        given |= {"line": line, "results": read_results(state_dir, line.recent)}
    else:  # those with an alarm come first
        lines = sorted(snapshot.lines.values(), key=lambda each: not each.alarms(now))
        given["rows"] = [{"line": each, "current": each.current(now)} for each in lines]
    pieces = []
    pause_at = now + PAUSE_SECONDS
    for piece in TEMPLATES.get_template("instrument.html" if line else "overview.html").generate(given):
        pieces.append(piece)
        if time.monotonic() > pause_at:
            time.sleep(PAUSE_SECONDS)
            pause_at = time.monotonic() + PAUSE_SECONDS
    return "".join(pieces)


def amount(value: float | str | None, target: Target | None, sign: str = "") -> str:
    """A target's value, to the second digit of its held-out error; or a class as it is."""
    if value is None or isinstance(value, str) or not target:
        return NONE if value is None else str(value)
    decimals = min(max(1 - math.floor(math.log10(target.validation.rmse)), 0), 9)
    return f"{value:{sign}z.{decimals}f}"


def clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def since(then: float) -> str:
    seconds = max(time.time() - then, 0)
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("milkwatch_edge.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"amount": amount, "clock": clock, "since": since, "titled": charts.titled}
TEMPLATES.globals |= {"ALARMS": ALARMS, "MEANINGS": MEANINGS, "NONE": NONE, "STYLE": STYLE, "charts": charts}
TEMPLATES.globals |= {"CAUSES": CAUSES, "RETRAIN": RETRAIN}
