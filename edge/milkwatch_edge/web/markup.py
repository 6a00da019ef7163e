"""HTML in which text stays text: whatever is not already `Html` is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape


class Html(str):
    """Markup that is safe as it is."""


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(part) for part in parts))


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """`name` may go on with classes, as in "p.note"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{written}>{joined(children)}</{name}>")


def facts(pairs: Mapping[str, str]) -> Html:
    """Those that have a value, side by side."""
    return tag("dl", *(tag("div", tag("dt", key), tag("dd", text)) for key, text in pairs.items() if text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div.table", tag("table", head, *body))


def figure(title: str, svg: str) -> Html:
    return tag("figure", tag("h3", title), Html(svg))
