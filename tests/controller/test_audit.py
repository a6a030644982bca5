"""The audit is only worth running if it can fail."""

import json

import pytest

from dm_operator.sandbox.etcd import Write
from tests.support.audit import TASKS, audit_history

CONFIG = {"sources": [{"name": "a"}, {"name": "b"}]}
STOP = ("expect", {"stages": {"a": "Stopped", "b": "Stopped"}})
BEFORE = [("config", CONFIG), ("owner/a", {}), ("owner/b", {}), ("latch", {})]  # revisions 1 to 4


def report(source, stage="Paused", answers=5):
    return f"report/{source}", {"stage": stage, "answers": answers}


def replay(steps):
    return audit_history(
        Write(revision=revision, key=f"{TASKS}u/{key}", value=json.dumps(value).encode())
        if value is not None
        else Write(revision=revision, key=f"{TASKS}u/{key}", value=None)
        for revision, (key, value) in enumerate([*BEFORE, *steps, ("config", CONFIG)], start=1)
    )


def test_a_proper_update_passes():
    assert replay([STOP, report("a"), report("b")]) == 1


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([], "no expected stages"),
        ([("expect", {"stages": {"a": "Stopped", "b": "Running"}}), report("a")], "b was not exp"),
        ([("expect", {"stages": {"a": "Stopped"}}), report("a")], "b was not expected"),
        ([STOP, report("a")], "b had not reported"),
        ([STOP, report("a", "Pausing"), report("b")], "a was Pausing"),
        ([STOP, report("a"), report("b"), STOP], "an earlier stop"),
        ([STOP, report("a"), report("b"), ("owner/b", {})], "a former owner"),
        ([STOP, report("a"), report("b"), ("latch", None)], "without the latch"),
    ],
)
def test_each_breach_is_caught(steps, fault):
    with pytest.raises(AssertionError, match=fault):
        replay(steps)
