"""The CRDs, as the real API server and kubectl treat them."""

from pathlib import Path

import pytest

from dm_operator.api import crds, reference
from dm_operator.api.model import API_VERSION
from dm_operator.api.rules import MAX_SOURCES
from dm_operator.api.task import MAX_RULES, TaskSpec
from dm_operator.kube.client import path
from dm_operator.sandbox.apiserver import ApiError
from tests.api.specs import SERVER, SPEC

ROOT = Path(__file__).parents[2]
TIDB_DM = {"tidbDM": {"url": "http://dm-master:8261"}}


@pytest.fixture
def create(apiserver, namespace):
    def create(**changes):
        spec = {key: value for key, value in (SPEC | changes).items() if value is not None}
        body = {
            "apiVersion": API_VERSION,
            "kind": "DMTask",
            "metadata": {"name": "t"},
            "spec": spec,
        }
        return apiserver.request("POST", path("dmtasks", namespace), body)

    yield create
    apiserver.request("DELETE", path("dmtasks", namespace))


def starting(**position):
    return {"mode": "Incremental", "sources": [{"name": "a", "startFrom": position}]}


def test_the_generated_files_are_current():
    assert {file.name: file.read_text() for file in (ROOT / "crds").iterdir()} == crds.files()
    assert (ROOT / "docs/reference.md").read_text() == reference.page()


def test_every_field_is_described():
    def undescribed(schema, where):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if not field.get("description"):
                yield f"{where}.{name}"
            yield from undescribed(field, f"{where}.{name}")

    for crd in crds.manifests():
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]


def test_defaults_agree_with_the_models_and_leave_lists_as_written(create):
    task = create()
    assert task["status"] == {"observedGeneration": -1}
    assert task["spec"]["update"] == {"pauseTimeout": "5m"}
    assert TaskSpec.parse(task["spec"]) == TaskSpec.parse(SPEC)
    assert [task["spec"][key] for key in ("sources", "tables")] == [SPEC["sources"], SPEC["tables"]]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"mode": "Sometimes"}, "spec.mode"),
        ({"sources": []}, "spec.sources"),
        ({"sources": [{"name": "a"}, {"name": "a"}]}, "Duplicate"),
        ({"sources": [{"name": "other/a"}]}, "spec.sources[0].name"),
        ({"tables": None}, "spec.tables"),
        ({"target": SERVER | {"host": "mysql://db"}}, "spec.target.host"),
        ({"target": SERVER | {"port": 70000}}, "spec.target.port"),
        ({"load": {"threads": 0}}, "spec.load.threads"),
        ({"update": {"pauseTimeout": "soon"}}, "pauseTimeout"),
        ({"update": {"pauseTimeout": "0s"}}, "more than zero"),
        ({"filters": [{"match": {"schema": "s"}}]}, "ignoreEvents or ignoreSQL"),
        ({"filters": [{"match": {"schema": "s"}, "ignoreEvents": ["x"]}]}, "ignoreEvents[0]"),
        (starting(gtidSet="") | {"mode": "All"}, "needs mode: Incremental"),
        (starting(), "either gtidSet"),
        (starting(binlogFile="b.1"), "either gtidSet"),
        (starting(gtidSet="", binlogFile="b.1", binlogPosition=4), "either gtidSet"),
    ],
)
def test_the_api_server_rejects(create, changes, said):
    with pytest.raises(ApiError) as raised:
        create(**changes)
    assert said in raised.value.message


@pytest.mark.parametrize(
    ("first", "edit"),
    [
        ({}, {"mode": "Full"}),
        ({"mode": "Full"}, {"mode": None}),
        ({}, {"engine": TIDB_DM}),
        ({"engine": TIDB_DM}, {"engine": None}),
    ],
)
def test_mode_and_engine_are_immutable(create, apiserver, namespace, first, edit):
    create(**first)
    with pytest.raises(ApiError, match="immutable"):
        apiserver.request("PATCH", path("dmtasks", namespace, "t"), {"spec": edit})


def test_the_largest_lists_are_accepted(create):
    start = {"binlogFile": "b.1", "binlogPosition": 4}
    task = create(
        mode="Incremental",
        sources=[{"name": f"s{i}", "startFrom": start} for i in range(MAX_SOURCES)],
        tables=[{"from": {"schema": f"s{i}"}} for i in range(MAX_RULES)],
        filters=[{"match": {"schema": "s"}, "ignoreEvents": ["Delete"]}] * MAX_RULES,
    )
    assert len(TaskSpec.parse(task["spec"]).sources) >= 256


def test_kubectl_lists_and_explains(create, apiserver, namespace):
    create()
    heading = apiserver.kubectl("get", "dmt", "-n", namespace).splitlines()[0]
    assert heading.split() == ["NAME", "PHASE", "READY", "SOURCES", "LAG", "AGE"]
    assert "case-sensitive glob" in apiserver.kubectl("explain", "dmtask.spec.tables.from")
