import re

from dm_operator.api.status import ConditionType, Phase
from tests.charts.monitoring import alerts
from tests.charts.reasons import reasons
from tests.charts.tools import ROOT

RUNBOOK = (ROOT / "docs" / "runbook.md").read_text()


def test_every_alert_has_an_entry():
    assert set(re.findall(r"^### (DM\w+)$", RUNBOOK, re.M)) == {rule["alert"] for rule in alerts()}


def test_every_reason_has_an_entry():
    cells = re.findall(r"^\| (`.*?) \|", RUNBOOK.partition("\n## Reasons\n")[2], re.M)
    entries = set(re.findall(r"`(\w+)`", " ".join(cells)))
    wanted = dict.fromkeys(
        [Phase.RUNNING, Phase.PAUSED, ConditionType.LOADED, ConditionType.CAUGHT_UP], "Ready"
    )
    for reason, place in reasons().items():
        wanted |= {reason.replace("*", role): place for role in ("Source", "Target")}
    # One for each way in which the source gives a reason.
    assert {"PauseTimeout", "LatchBusy", "InForce", "Behind", "Starting"} <= wanted.keys()
    assert {"EtcdRefused", "TargetAccessDenied"} <= wanted.keys()
    missing = {reason: place for reason, place in wanted.items() if reason not in entries}
    assert not missing, f"add a row under Reasons in docs/runbook.md for each of {missing}"
