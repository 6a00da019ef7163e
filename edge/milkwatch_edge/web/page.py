"""The whole document: the daemon's own state, over one instrument or an overview of them all."""

import base64
import hashlib
import time
from collections import Counter
from collections.abc import Collection, Iterator
from importlib.resources import files
from urllib.parse import urlencode

from milkwatch_edge.daemon.loop import Daemon
from milkwatch_edge.lines.line import Line
from milkwatch_edge.web import health, wording
from milkwatch_edge.web.instrument import instrument_page, is_simulated, product_name, shown, targets_of
from milkwatch_edge.web.markup import Html, facts, joined, table, tag

REFRESH_SECONDS = 3
STYLE = Html(files("milkwatch_edge.web").joinpath("page.css").read_text("utf-8"))
POLICY = (
    f"default-src 'none'; style-src 'sha256-{base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()}'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEAD = Html(
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    f'<meta http-equiv="refresh" content="{REFRESH_SECONDS}"><link rel="icon" href="data:,">{tag("style", STYLE)}'
)


def page(daemon: Daemon, line: Line | None) -> Iterator[Html]:
    """In pieces, each of which is quick to make. With no `line`, the overview."""
    lines, checks = daemon.lines, health.checks(daemon)
    title = line.name if line else f"{len(lines)} instruments"
    own = {
        "Broker": "connected" if checks["broker_connected"] else "not connected",
        "Backlog": f"{daemon.undelivered} undelivered",
        "As of": wording.clock(time.time()),
    }
    back = [" · ", tag("a", "all instruments", href=".")] if line and len(lines) > 1 else []
    yield joined([HEAD, tag("title", f"{title} · milkwatch")])
    yield tag("header", tag("div", tag("p.kind", "milkwatch · status", *back), tag("h1", title)), facts(own))
    yield from (tag("p.alarm", health.FAILURES[name]) for name, passed in checks.items() if not passed)
    yield from instrument_page(line) if line else _overview(lines.values())


def _overview(lines: Collection[Line]) -> Iterator[Html]:
    """Those with an alarm come first."""
    qualities, alarmed = (
        Counter(line.current().quality for line in lines),
        [each for each in lines if each.alarms()],
    )
    tally = (tag(f"strong.{quality}", f"{count} {quality} ") for quality, count in sorted(qualities.items()))
    yield tag("section.present", facts({"Now": joined(tally), "With an alarm": str(len(alarmed) or "none")}))
    rows = []
    for line in sorted(lines, key=lambda line: line not in alarmed):
        rows.append(_row(line))
        if len(rows) % 20 == 0:
            yield Html()
    yield table(("Instrument", "Mode", "Product", "Now", "Values", "Alarms", "Last reading"), rows)


def _row(line: Line) -> tuple[str, ...]:
    current, targets = line.current(), targets_of(line.instrument)
    link = tag("a", line.name, href="?" + urlencode({"instrument": line.name}))
    values = (f"{name} {shown(v, targets.get(name))}" for name, v in current.values.items() if v is not None)
    return (
        joined([link, tag("p.note", "simulated model") if is_simulated(line.instrument) else ""]),
        line.state.mode,
        product_name(line) or wording.NONE,
        wording.verdict(current.quality, current.reasons),
        ", ".join(values) or wording.NONE,
        joined(tag("p", tag("strong.bad", alarm)) for alarm in line.alarms()) or wording.NONE,
        f"{wording.since(line.last_received)} ago" if line.last_received else wording.NONE,
    )
