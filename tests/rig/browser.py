"""Debian's Chromium, headless, for tests of pages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright

from tests.rig.tools import need

# No name resolves, so neither a page nor the browser itself can reach beyond loopback.
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@dataclass
class Tab:
    """`requests` holds each URL asked for, and `problems` each console error, exception and dialog."""

    page: Page
    requests: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@contextmanager
def chromium(width: int = 1000, height: int = 1200) -> Iterator[Tab]:
    program = need("chromium")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=[LOOPBACK_ONLY]) as browser,
    ):
        tab = Tab(browser.new_page(viewport={"width": width, "height": height}))
        tab.page.on("request", lambda request: tab.requests.append(request.url))
        tab.page.on("console", lambda message: message.type == "error" and tab.problems.append(message.text))
        tab.page.on("pageerror", lambda error: tab.problems.append(str(error)))
        tab.page.on("dialog", lambda dialog: (tab.problems.append(dialog.message), dialog.dismiss()))
        yield tab
