"""The manual's pages, and the examples on them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def blocks(page: Path, language: str, heading: str = "") -> list[str]:
    """The fenced blocks in that language: all of them, or those directly under one heading."""
    found = []
    under = ""
    pattern = r"^#+ ([^\n]*)|^ *```(\w*)\n(.*?)^ *```"
    for title, fence, text in re.findall(pattern, page.read_text(encoding="utf-8"), re.M | re.S):
        under = title or under
        if fence == language and heading in ("", under):
            found.append(text)
    return found
