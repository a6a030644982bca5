"""The alert rules and the dashboard, as the chart renders them."""

import functools
import json

from tests.charts.helm import of_kind, render

EVERYTHING = {part: {"enabled": True} for part in ("podMonitor", "rules", "dashboard")}


@functools.cache
def _rendered():
    return render(monitoring=EVERYTHING)


def rule_file():
    return of_kind(_rendered(), "PrometheusRule")["dm-operator"]["spec"]


def alerts():
    return [rule for group in rule_file()["groups"] for rule in group["rules"]]


def dashboard_queries():
    files = of_kind(_rendered(), "ConfigMap")["dm-operator-dashboard"]["data"]
    dashboard = json.loads(files["dm-operator.json"])
    variables = [each for each in dashboard["templating"]["list"] if each["type"] == "query"]
    return [
        *(target["expr"] for panel in dashboard["panels"] for target in panel["targets"]),
        *(each["query"].removeprefix("label_values(").rpartition(",")[0] for each in variables),
    ]
