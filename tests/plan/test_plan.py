"""`kubectl dm plan` on the real API server. No operator runs: the tests write its status."""

import json

import pytest
import yaml

from dm_operator.api.model import API_VERSION
from dm_operator.api.resolve import resolve_config
from dm_operator.api.source import Server
from dm_operator.api.task import TaskSpec
from dm_operator.cli.plugin.main import main
from dm_operator.engines.tidb_dm.state import EngineState
from dm_operator.kube.client import path

SERVER = {"host": "db", "port": 3306, "user": "dm", "tls": {"mode": "Disabled"}}


def manifest(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def source(name="a", **changes):
    return manifest("DMSource", name, SERVER | changes)


def rule(table, **rest):
    return {"from": {"schema": "shop", "table": table}, **rest}


def task(name="orders", **changes):
    spec = {"sources": [{"name": "a"}], "target": SERVER, "tables": [rule("orders_*")]}
    return manifest("DMTask", name, spec | changes)


class Bench:
    def __init__(self, apiserver, namespace, directory, capsys):
        self.apiserver, self.namespace = apiserver, namespace
        self.file, self._capsys = directory / "manifests.yaml", capsys

    def create(self, body):
        return self.apiserver.request(
            "POST", path(f"{body['kind'].lower()}s", self.namespace), body
        )

    def patch(self, name="orders", subresource="", **body):
        url = path("dmtasks", self.namespace, name) + subresource
        return self.apiserver.request("PATCH", url, body)

    def start(self, body):
        return self.mark_running(self.create(body))

    def mark_running(self, live):
        spec = TaskSpec.parse(live["spec"])
        servers = {each.name: (Server.parse(SERVER), 1) for each in spec.sources}
        keys = ("namespace", "name", "uid", "generation")
        config = resolve_config(spec, servers, **{key: live["metadata"][key] for key in keys})
        status = {"observedGeneration": 1, "appliedGeneration": 1, "configDigest": config.digest()}
        self.patch(config.name, "/status", status=status)
        return config

    def stored(self):
        plurals = ("dmtasks", "dmsources", "events")
        return [self.apiserver.request("GET", path(p, self.namespace))["items"] for p in plurals]

    def run(self, content, *flags):
        """Every run also proves that it changed nothing."""
        if not isinstance(content, bytes):
            content = "\n---\n".join(map(json.dumps, content)).encode()
        self.file.write_bytes(content)
        before = self.stored()
        with pytest.raises(SystemExit) as exit_:
            main(["plan", "-f", str(self.file), "-n", self.namespace, *flags])
        assert self.stored() == before
        return exit_.value.code or 0, *self._capsys.readouterr()

    def plan(self, *manifests):
        """The last object's plan."""
        code, out, _ = self.run(manifests, "-ojson")
        planned = json.loads(out)
        assert code == (5 if planned["impact"] == "Refused" else 0)
        return planned["objects"][-1]


@pytest.fixture
def bench(apiserver, namespace, kubeconfig, tmp_path, capsys):
    bench = Bench(apiserver, namespace, tmp_path, capsys)
    bench.create(source())
    return bench


def steps(planned):
    return [(c["step"], c["tables"], c.get("now"), *c["sources"]) for c in planned["tables"]]


def test_a_new_task_may_use_a_source_of_the_same_file(bench):
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "hunter2"}}
    code, out, err = bench.run([secret, task(sources=[{"name": "b"}]), source("b")])
    assert (code, err) == (0, "")
    assert out.replace(bench.namespace, "ns").splitlines()[:3] == [
        "DMSource ns/b: would be created",
        "DMTask ns/orders: would be created",
        "  Copy      shop.orders_* -> shop.*  [b]",
    ]
    assert "The operator will first check the target, source b." in out
    assert steps(bench.plan(task(mode="Incremental")))[0][0] == "Start"


def test_a_namespace_of_the_same_file_need_not_exist(bench, unique):
    bench.namespace = f"{unique}-new"
    assert "not found" in bench.plan(source(), task())["refusal"]["message"]
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": bench.namespace}}
    planned = bench.plan(namespace, source(), task())
    assert (planned["impact"], planned["namespace"]) == ("Change", bench.namespace)


def test_edits_are_ranked_by_what_they_interrupt(bench):
    bench.start(task())
    reload = {"serial": 1, "tables": [{"schema": "shop", "table": "orders_1"}]}
    for changes, impact, what in [
        ({}, "None", []),
        ({"load": {"threads": 4}}, "None", []),
        ({"update": {"pauseTimeout": "1m"}}, "Change", []),
        ({"tables": [rule("orders_*", sources=["a"])]}, "Change", []),
        ({"paused": True}, "Pause", []),
        ({"sync": {"batchSize": 7}}, "Pause", ["sync changed"]),
        ({"tables": [rule("*")]}, "Backfill", ["tables changed"]),
        ({"reload": reload}, "Reload", ["reload changed"]),
    ]:
        planned = bench.plan(task(**changes))
        assert (planned["impact"], planned["changes"]) == (impact, what), changes
    edit = [task(sync={"batchSize": 7})]
    limits = ("change", "pause", "backfill")
    assert [bench.run(edit, "--fail-on", limit)[0] for limit in limits] == [7, 7, 0]
    out = bench.run(edit)[1]
    assert "  -   batchSize: 5000\n  +   batchSize: 7\n" in out
    assert "Every source pauses for these edits: sync changed." in out
    assert "precheck" not in out
    assert "\x1b" not in out


def test_tables_that_start_stop_and_move(bench):
    bench.start(task(tables=[rule("orders_*"), rule("users"), rule("logs")]))
    edited = task(
        sources=[{"name": "a"}, {"name": "b"}],
        tables=[
            rule("orders_*"),
            rule("orders_9"),
            rule("users", to={"schema": "crm"}, sources=["a"]),
            rule("refunds", sources=["a"]),
        ],
        exclude=[{"schema": "*", "table": "orders_tmp*"}],
    )
    planned = bench.plan(source("b"), edited)
    assert steps(planned) == [
        ("Stop", "shop.orders_tmp*", None, "a"),
        ("Move", "shop.users", "crm.users", "a"),
        ("Backfill", "shop.refunds", "shop.refunds", "a"),
        ("Stop", "shop.logs", None, "a"),
        ("Copy", "shop.orders_*", "shop.*", "b"),
    ]
    assert planned["tables"][-1]["unless"] == ["*.orders_tmp*"]


def test_another_where_or_other_columns_copy_just_those_tables_again(bench):
    bench.start(task(tables=[rule("orders", where="id > 1"), rule("users"), rule("logs")]))
    hidden = {"exclude": ["card"]}
    edited = task(
        tables=[rule("orders", where="id > 2"), rule("users", columns=hidden), rule("logs")]
    )
    assert [step[:2] for step in steps(bench.plan(edited))] == [
        ("Reload", "shop.orders"),
        ("Reload", "shop.users"),
    ]


def test_refusals_of_the_api_server_and_of_the_operator(bench):
    def starting(file):
        position = {"binlogFile": file, "binlogPosition": 4}
        return {"mode": "Incremental", "sources": [{"name": "a", "startFrom": position}]}

    bench.start(task(**starting("b.1")))
    for changes, reason, said in [
        ({"mode": "All", "sources": [{"name": "a"}]}, "Invalid", "mode is immutable"),
        ({"load": {"thread": 1}}, "Invalid", 'unknown field "spec.load.thread"'),
        ({"load": {"threads": 0}}, "Invalid", "spec.load.threads"),
        ({"tables": [rule("~(")]}, "InvalidSpec", "spec.tables[0].from.table"),
        ({"sources": [{"name": "z"}]}, "SourceNotFound", "/z does not exist"),
        (starting("b.2"), "ChangeRefused", "startFrom"),
    ]:
        refusal = bench.plan(task(**starting("b.1") | changes))["refusal"]
        assert refusal["reason"] == reason
        assert said in refusal["message"]
        assert len(refusal["message"]) < 300
    code, out, err = bench.run([task("Bad_Name")])
    assert (code, err) == (5, "error: DMTask Bad_Name would be refused.\n")
    assert "metadata.name" in out


def test_tidb_dm_is_held_to_its_own_limits(bench):
    engine = {"tidbDM": {"url": "http://dm-master:8261"}}
    assert "DM creates the task" in bench.plan(task(engine=engine))["notes"][0]
    running = bench.start(task(engine=engine))
    record = EngineState(config=running, started=True).encode()
    bench.patch(subresource="/status", status={"engineState": record})
    refusal = bench.plan(task(engine=engine, tables=[rule("*")]))["refusal"]
    assert "never copies old rows" in refusal["message"]


def test_a_changed_source_pauses_the_tasks_that_use_it(bench):
    bench.create(source("b"))
    bench.start(task())
    bench.start(task("other", sources=[{"name": "b"}]))
    planned = json.loads(bench.run([source(host="replica"), source("b")], "-ojson")[1])["objects"]
    assert [(each["name"], each["impact"], each["changes"]) for each in planned] == [
        ("a", "Change", []),
        ("b", "None", []),
        ("orders", "Pause", ["source a changed"]),
    ]


def test_effects_start_from_what_runs_and_not_from_a_stuck_edit(bench):
    running = bench.start(task())
    stuck = task(tables=[rule("orders_*"), rule("users")])
    bench.patch(spec=stuck["spec"])
    assert "has not reported" in bench.plan(stuck)["notes"][0]
    bench.patch(subresource="/status", status={"runningConfig": json.dumps(running.wire())})
    again, revert = bench.plan(stuck), bench.plan(task())
    assert (again["diff"], steps(again)) == ([], [("Backfill", "shop.users", "shop.users", "a")])
    assert (revert["impact"], revert["changes"], revert["tables"]) == ("Change", [], [])
    assert "has not been applied" in revert["notes"][0]


@pytest.mark.parametrize("how", [[], ["--server-side", "--field-manager=flux"]])
def test_the_diff_is_what_applying_then_does(bench, how):
    def apply(body):
        flags = ["-n", bench.namespace, "-f-", "-ojson", *how]
        return json.loads(bench.apiserver.kubectl("apply", *flags, stdin=json.dumps(body)))

    bench.mark_running(apply(task(exclude=[{"schema": "shop", "table": "orders_0"}])))
    before = bench.patch(spec={"paused": True})["spec"]
    assert bench.plan(task(typo=1))["refusal"]["reason"] == "Invalid"
    planned = bench.plan(task())
    assert steps(planned) == [("Backfill", "shop.orders_0", "shop.orders_0", "a")]
    assert planned["resumes"] == []
    old, new = (yaml.safe_dump(s).splitlines() for s in (before, apply(task())["spec"]))
    changed = [line for line in planned["diff"] if line[0] in "+-"]
    assert changed == [f"-{line}" for line in old if line not in new]
    assert set(new) < set(old)


def test_however_a_file_was_saved_the_plan_is_the_same(bench):
    bench.start(task())
    documents = [source(), task(paused=True, tables=[rule("2024")], sync={"batchSize": 7})]
    text = yaml.safe_dump_all(json.loads(json.dumps(documents)))
    code, clean, _ = bench.run(text.encode())
    assert (code, "shop.2024" in clean) == (0, True)
    listed = {"apiVersion": "v1", "kind": "List", "items": documents}
    merged = text.replace("    host: db\n", "    <<: &login {host: db}\n")
    for saved in (text.replace("\n", "\r\n").encode("utf-8-sig"), merged.encode(), [listed]):
        assert bench.run(saved) == (0, clean, "")
    mistyped = text.replace(": 7", ': "7"').replace("true", "'true'").replace("'2024'", "2024")
    code, out, err = bench.run(mistyped.encode())
    assert (code, out) == (0, clean)
    assert "take the quotes off spec.sync.batchSize, or kubectl apply will refuse it" in err
    assert "put spec.tables[0].from.table in quotes" in err
    assert bench.plan(bench.stored()[0][0])["impact"] == "None"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"a: " + b"[" * 100_000, "nested"),
        (b"name: orders\ntask-mode: all", "kubectl dm import"),
        ([{"apiVersion": "v1", "kind": "ConfigMap"}], "has no DMTask"),
        ([task() | {"kind": "DmTask"}], "DmTask is unknown"),
        ([task() | {"metadata": None}], "no metadata.name"),
        ([task(), task(paused=True)], "defined twice"),
        ([task() | {"metadata": {"name": "t", "namespace": "other"}}], "for namespace other"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_a_usage_error_on_one_line(bench, content, said):
    code, out, err = bench.run(content)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert said in err
