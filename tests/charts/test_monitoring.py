import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.charts.helm import HelmError, of_kind, render
from tests.charts.monitoring import EVERYTHING, alerts, dashboard_queries
from tests.charts.tools import promtool, run

CASES = Path(__file__).with_name("alerts.test.yaml")


def rules(**settings):
    found = render(monitoring={"rules": {"enabled": True, **settings}})
    return of_kind(found, "PrometheusRule")["dm-operator"]["spec"]


def test_the_alerts_pass_their_unit_tests(tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(rules(job="dm")))
    run(promtool(), "check", "rules", tmp_path / "rules.json")
    run(promtool(), "test", "rules", shutil.copy(CASES, tmp_path))


def test_every_alert_fires_in_some_unit_test():
    cases = [
        case for t in yaml.safe_load(CASES.read_text())["tests"] for case in t["alert_rule_test"]
    ]
    fired = {case["alertname"] for case in cases if case.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in alerts()}


def test_the_dashboard_holds_valid_promql(tmp_path):
    queries = [query.replace("$__rate_interval", "5m") for query in dashboard_queries()]
    recorded = [{"record": f"query_{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "x", "rules": recorded}]}))
    assert f"{len(queries)} rules found" in run(
        promtool(), "check", "rules", tmp_path / "rules.json"
    )


def test_the_rules_take_their_settings():
    settings = rules(lagSeconds=1000000, disabled=["DMPodDown"], runbookURL="https://example.com/r")
    found = {rule["alert"]: rule for rule in settings["groups"][0]["rules"]}
    assert {rule["alert"] for rule in alerts()} - found.keys() == {"DMPodDown"}
    lagging = found["DMSourceLagging"]
    assert lagging["expr"].endswith('{job="dm-system/dm-operator"}) > 1000000')
    assert lagging["annotations"]["runbook_url"] == "https://example.com/r#dmsourcelagging"
    with pytest.raises(HelmError, match="names DMTypo, which is none of"):
        rules(disabled=["DMTypo"])


def test_the_pod_monitor_reaches_every_workload():
    found = render(monitoring=EVERYTHING)
    monitor = of_kind(found, "PodMonitor")["dm-operator"]["spec"]
    scraped = {endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]}
    workloads = of_kind(found, "Deployment") | of_kind(found, "StatefulSet")
    assert len(workloads) == 3
    for workload in workloads.values():
        pod = workload["spec"]["template"]
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert len(scraped & {port["name"] for port in pod["spec"]["containers"][0]["ports"]}) == 1
