"""The alerts, the dashboard and their docs, against the real daemon and the real Prometheus."""

import json
import re
import subprocess

import pytest
import yaml

from tests.rig.manual import ROOT
from tests.rig.processes import wait_until
from tests.rig.prometheus import Prometheus
from tests.rig.tiny_model import DISTURBANCES, spectrum, write_model
from tests.rig.tools import need

CONFIG, GRAFANA = ROOT / "deploy/prometheus/prometheus.yml", ROOT / "deploy/grafana"
RULE_TESTS = sorted(CONFIG.parent.glob("*_test.yml"))
RULES = [
    rule
    for group in yaml.safe_load(CONFIG.with_name("alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
DASHBOARD = json.loads((GRAFANA / "dashboards/milkwatch.json").read_text())
VARIABLES = {"$instrument": "line1", "$target": "(fat|protein)", "$__rate_interval": "1m"}


@pytest.fixture
def daemon(make_daemon, mosquitto, tmp_path):
    """With everything on that adds a series."""
    settings = 'max_correction.protein = 0.3\nspecification.fat = [3, 5]\n[sparkplug]\ngroup = "dairy"'
    model_file = write_model(tmp_path / "tiny.onnx", disturbances=DISTURBANCES)
    return make_daemon(mosquitto.url, model_file, instrument=settings).start()


def filled_in(query):
    return re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], query)


def test_the_config_is_valid():
    subprocess.run([need("promtool"), "check", "config", "--lint-fatal", CONFIG], check=True)


@pytest.mark.parametrize("cases", RULE_TESTS, ids=lambda path: path.stem)
def test_the_rules_pass_their_cases(cases):
    subprocess.run([need("promtool"), "test", "rules", cases], check=True)


def test_every_alert_has_a_case_that_fires():
    fired = {
        re.search(r'alertname="(\w+)"', check["expr"])[1]
        for path in RULE_TESTS
        for case in yaml.safe_load(path.read_text())["tests"]
        for check in case.get("promql_expr_test", [])
        if check["exp_samples"]
    }
    assert fired == ALERTS.keys()


def test_every_alert_has_a_summary_and_a_runbook_entry_with_its_severity_and_hold_time():
    text = (ROOT / "docs/runbooks.md").read_text()
    entries = re.findall(r"^### (\w+)\n\n\*(\w+), after (\d+) min\.\* \S", text, flags=re.M)
    assert {name: (severity.lower(), f"{minutes}m") for name, severity, minutes in entries} == {
        name: (rule["labels"]["severity"], rule["for"]) for name, rule in ALERTS.items()
    }
    for name, rule in ALERTS.items():
        assert rule["annotations"]["summary"]
        assert rule["annotations"]["runbook"] == f"docs/runbooks.md#{name.lower()}"


def test_the_docs_list_exactly_the_daemons_metrics(daemon):
    served = re.findall(r"^# TYPE milkwatch_(\w+)", daemon.scrape(), flags=re.M)
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/metrics.md").read_text(), flags=re.M)
    assert sorted(documented) == sorted(served)


def test_the_dashboard_uses_the_provisioned_data_source():
    (source,) = yaml.safe_load((GRAFANA / "provisioning/datasources/milkwatch.yml").read_text())[
        "datasources"
    ]
    users = DASHBOARD["panels"] + DASHBOARD["templating"]["list"]
    assert {each["datasource"]["uid"] for each in users} == {source["uid"]}


def test_prometheus_scrapes_the_daemon_and_every_query_finds_data(daemon, collector, tmp_path, request):
    need("prometheus")
    daemon.wait_for_metric("milkwatch_sparkplug_online", 1)
    prometheus = Prometheus(tmp_path / "prometheus", CONFIG, daemon.metrics_url)
    request.addfinalizer(prometheus.kill)
    prometheus.start()
    wait_until(lambda: prometheus.query("up == 1"), "a first scrape, for rates to start from")

    for number in range(6):
        collector.send({"id": number, "values": spectrum(fat=4 + number / 100)})
    for name in (0, 1, 2, 3, "never read"):
        collector.send({"id": name, "values": {"fat": 4.02, "protein": 2.94}}, "milkwatch/line1/reference")
    alerts = wait_until(
        lambda: prometheus.query('ALERTS{outcome="unmatched"}') and prometheus.query("ALERTS"), "an alert"
    )
    assert [each["alertname"] for each in alerts] == ["MilkwatchLabResultRefused"]
    assert prometheus.query('milkwatch_correction{target="protein"} < 0')

    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            found = prometheus.query(filled_in(target["expr"]))
            assert found, target["expr"]
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            assert legend - {"product"} <= set().union(*found), target  # this line has no products
    for variable in DASHBOARD["templating"]["list"]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert prometheus.get(f"label/{label}/values", **{"match[]": filled_in(selector)})

    # The rules' own cases make their series up, so only this shows that the daemon has them.
    expressions = " ".join(rule["expr"] for rule in RULES)
    for selector in set(re.findall(r"(?<![\w:])(?:milkwatch|process)_\w+(?:{[^}]*})?", expressions)):
        assert prometheus.query(selector), selector
    alarms = {each["alarm"] for each in prometheus.query("milkwatch_alarm")}
    assert alarms == set(re.findall(r'alarm="(\w+)"', expressions))
