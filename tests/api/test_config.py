import pytest

from dm_operator.api.changes import differences, refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.task import Update
from dm_operator.problem import Problem
from tests.api.specs import SERVER, config

ONE, TWO = {"from": {"schema": "one"}}, {"from": {"schema": "*"}}


@pytest.mark.parametrize(
    "edit",
    [
        {"generation": 7},
        {"paused": True, "deletionPolicy": "Delete", "update": {"pauseTimeout": "1s"}},
        {"load": {"threads": 4}, "target": SERVER | {"port": 3306}, "exclude": []},
        {"sources": [{"name": "b", "paused": True}, {"name": "a"}]},
        {"tables": [TWO | {"sources": ["b", "a"]}]},
    ],
)
def test_edits_that_workers_would_not_notice(edit):
    assert config(**edit).digest() == config().digest()
    assert differences(config(), config(**edit)) == []


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"sources": [{"name": "a"}, {"name": "c"}]}, ["source c added", "source b removed"]),
        ({"tables": [TWO | {"sources": ["a"]}]}, ["tables changed"]),
        ({"target": SERVER | {"tls": {"secretName": "s"}}}, ["target changed"]),
        ({"reload": {"serial": 1}}, ["reload changed"]),
    ],
)
def test_edits_that_they_would(edit, said):
    assert config(**edit).digest() != config().digest()
    assert differences(config(), config(**edit)) == said


def test_the_order_of_table_rules_matters():
    assert config(tables=[ONE, TWO]).digest() != config(tables=[TWO, ONE]).digest()


def test_refusals():
    def starting(gtids):
        start = {"startFrom": {"gtidSet": gtids}} if gtids else {}
        return config(mode="Incremental", sources=[{"name": "a", **start}])

    assert "mode All" in refusal(config(), config(mode="Full")).message
    assert "source a has started" in refusal(starting("x:1"), starting("x:1-2")).message
    assert refusal(starting("x:1"), starting("x:1-2"), unproven=["a"]) is None
    assert refusal(starting("x:1"), starting(None)) is None
    assert refusal(config(), config(sources=[{"name": "c"}])) is None


def test_a_config_survives_storage_and_a_newer_one_is_refused():
    stored = config(filters=[{"match": {"schema": "s"}, "ignoreSQL": ["x"]}])
    assert TaskConfig.parse(stored.wire()) == stored
    with pytest.raises(Problem, match="Upgrade"):
        TaskConfig.parse(stored.wire() | {"version": 99, "novelty": True})


def test_a_bad_spec_names_the_field_and_not_its_value():
    with pytest.raises(Problem, match=r"target\.password") as raised:
        config(target=SERVER | {"password": "hunter2"})
    assert "hunter2" not in raised.value.message


@pytest.mark.parametrize(("text", "seconds"), [("1h30m", 5400), ("1.5s", 1.5), ("500ms", 0.5)])
def test_durations(text, seconds):
    assert Update(pause_timeout=text).pause_seconds == seconds
