import json
import re
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from milkwatch_edge.lines.snapshot import HealthCheck
from milkwatch_edge.web.server import WebOutput
from tests.rig.browser import chromium
from tests.rig.processes import PATIENCE, wait_until
from tests.rig.tiny_model import spectrum, write_model

MARKUP = '"><img src=x onerror=alert(1)>&amp;'
STATE, REFERENCE = "milkwatch/line1/state", "milkwatch/line1/reference"


def get(daemon, path, data=None):
    url = daemon.metrics_url.removesuffix("/metrics") + path
    try:
        response = build_opener(ProxyHandler({})).open(url, data, PATIENCE)
    except HTTPError as error:
        response = error
    with response:
        return SimpleNamespace(
            status=response.status, headers=response.headers, text=response.read().decode()
        )


def wait_for_text(daemon, words, path="/"):
    def text():
        plain = " ".join(re.sub("<[^>]*>", " ", get(daemon, path).text).split())
        return words in plain and plain

    return wait_until(text, f"the page to say {words!r}")


def test_a_browser_shows_the_line_keeps_text_as_text_and_refreshes(
    tmp_path, make_daemon, mosquitto, collector, model_file
):
    shadow = write_model(tmp_path / "next.onnx", name="next")
    settings = f"""shadow = "{shadow}"
        max_correction = {{ fat = 0.4 }}
        silent_seconds = 60
        specification = {{ protein = [3.2, 3.6] }}
        [[instruments]]
        name = "b&<i>ü"
        model = "{model_file}"
    """
    daemon = make_daemon(mosquitto.url, model_file, instrument=settings).start()
    for number in range(8):
        collector.send({"id": number, "values": spectrum(4.2 + number / 1e6, 3)})
        collector.send({"id": number, "values": {"fat": 4.1}}, REFERENCE)
    spiked = np.array(spectrum())
    spiked[-1] += 0.1
    collector.send({"id": MARKUP, "values": spiked.tolist()})
    correction = (last := collector.results(9)[-1])["values"]["fat"] - last["raw_values"]["fat"]
    assert correction < -0.05

    with chromium() as tab:
        page, home = tab.page, daemon.metrics_url.removesuffix("metrics")
        page.goto(home)
        assert "specification:protein" in page.locator("tr", has_text="line1").inner_text()
        assert page.locator(".present dd").all_inner_texts() == ["1 bad 1 good", "1"]
        page.get_by_role("link", name="b&<i>ü").click()
        page.get_by_text("No spectrum has come on milkwatch/b&<i>ü/spectrum").wait_for()
        page.get_by_role("link", name="all instruments").click()
        page.get_by_role("link", name="line1").click()
        page.get_by_role("heading", name="Models").wait_for()
        text = " ".join(page.inner_text("body").split())
        for words in (
            "Now good Mode production",
            "protein 3.000 Outside 3.2 to 3.6",
            "protein is outside the product's specification",
            "trained on simulated spectra",
            f"Reading {MARKUP}",
            "Bands, largest first 1160 to 1310",
            f"{correction:+.3f} of ±0.4",
            "fat (shadow) 8 +0.0",
            last["model"],
        ):
            assert words in text
        assert page.locator("svg[role=img]").count() == 6  # two targets, T², Q, the bands and the lab
        assert page.evaluate("getComputedStyle(document.body).maxWidth") != "none"  # the policy lets it in

        collector.send({"mode": "cleaning"}, STATE)
        page.get_by_text("cleaning for").wait_for()
        assert page.locator(".values b").all_inner_texts() == ["–", "–"]
        assert not tab.problems
        assert all(url.startswith(home) for url in tab.requests)


def test_the_addresses_and_health_as_the_broker_goes(daemon, mosquitto):
    assert get(daemon, "/").headers["Content-Security-Policy"].startswith("default-src 'none'; ")
    assert "milkwatch_broker_connected 1" in get(daemon, "/metrics").text
    assert {get(daemon, path).status for path in ("/other", "/metrics/x", "/?instrument=%ff")} == {404}
    assert get(daemon, "/", b"").status == 501
    assert get(daemon, "/health").status == 200
    mosquitto.kill()
    wait_until(lambda: get(daemon, "/health").status == 503, "ill health")
    wait_for_text(daemon, "not connected to the broker")


def test_unusable_readings_and_an_unknown_product_are_shown(make_daemon, mosquitto, collector, model_file):
    daemon = make_daemon(mosquitto.url, model_file, instrument="products.whole = {}").start()
    collector.send(b"not JSON")
    assert "Product not given" in wait_for_text(daemon, "0 good, 0 uncertain, 1 bad")
    collector.send({"product": "<b>skim", "values": spectrum()})
    wait_for_text(daemon, "Product &lt;b&gt;skim (unknown)")


@pytest.mark.parametrize(
    ("change", "check", "words"),
    [
        ({"taken_at": -1e9}, "loop_alive", b"loop is stuck"),
        (
            {"checks": (HealthCheck("a", True, "Fine."), HealthCheck("b", False, "It is <off>."))},
            "b",
            b"It is &lt;off&gt;.",
        ),
    ],
)
def test_each_failure_is_named(make_context, change, check, words):
    context = make_context()
    context.snapshot = context.snapshot._replace(undelivered=1234, **change)
    web = WebOutput(context)
    health = web.get("/health", "")
    assert health.status == 503
    assert {name for name, passed in json.loads(health.body).items() if not passed} == {"healthy", check}
    page = web.get("/", "").body
    assert (words in page, b"1234 undelivered" in page, b"Fine." in page) == (True, True, False)
