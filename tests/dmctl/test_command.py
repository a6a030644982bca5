"""`kubectl dm import`, and what the API server makes of its output."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dm_operator.cli.plugin.main import main
from dm_operator.dmctl.translate import ImportRefused, translate
from dm_operator.documents import read_files
from tests.dmctl.support import FILES, LOGIN, assert_same_as_dm, task

SAMPLES = Path(__file__).parents[3] / "shared/tidb-dm/dmctl-samples"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(["import", *map(str, arguments)])
        return exit_.value.code or 0, *capsys.readouterr()

    return run


def test_a_sharded_task_becomes_manifests_with_no_password(run, apiserver, namespace):
    code, out, err = run(FILES / "task.yaml", FILES / "sources.yaml", "-n", namespace)
    assert code == 0
    assert "hunter2" not in out + err
    created = apiserver.kubectl("apply", "--dry-run=server", "-f-", "-ojson", stdin=out)
    second, first, orders = json.loads(created)["items"]
    renamed = second["metadata"]["name"]
    assert renamed.startswith("shard-2-")
    assert second["spec"] == {"host": "mysql-2", "port": 3307, "user": "reader"}
    assert first["spec"]["passwordSecretRef"]["name"] == "source-shard-1-password"
    assert f"source-shard-1-tls -n {namespace} --from-file=ca.crt=certs/ca.pem\n" in err
    assert "warning: " in err
    assert "syncer.worker-count" in err
    shards = {"schema": "shop_*", "ignoreCase": True}
    expected = {
        "mode": "Incremental",
        "shardMode": "Optimistic",
        "sources": [
            {
                "name": "shard-1",
                "startFrom": {"binlogFile": "binlog.000042", "binlogPosition": 1570},
            },
            {
                "name": renamed,
                "startFrom": {"gtidSet": "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-77"},
            },
        ],
        "tables": [
            {"from": shards | {"table": "orders_*"}, "to": {"schema": "shop", "table": "orders"}},
            {"from": shards, "to": {"schema": "shop"}},
        ],
        "exclude": [shards | {"table": "~^(tmp|café)_"}],
        "filters": [
            {
                "match": shards | {"table": "orders_*"},
                "ignoreEvents": ["Delete", "TruncateTable"],
                "sources": ["shard-1"],
            }
        ],
        "load": {"threads": 8, "onDuplicate": "Replace"},
    }
    assert {key: orders["spec"][key] for key in expected} == expected
    assert orders["metadata"]["namespace"] == namespace


def test_kubectl_reads_awkward_names_as_text(run, apiserver, tmp_path):
    schemas = ["y", "n", "no", "1e3", "0o7", "010", "null", "2024-01-02", "a: b", "#", "订单"]
    lists = {"l": {"do-dbs": schemas}}
    file = task({"block-allow-list": "l", "source-id": "1e3"}, name="Y_", block_allow_list=lists)
    (tmp_path / "t.yaml").write_text(json.dumps(file, ensure_ascii=False))
    _, out, _ = run(tmp_path / "t.yaml")
    created = apiserver.kubectl("create", "--dry-run=server", "-f-", "-ojson", stdin=out)
    assert [rule["from"]["schema"] for rule in json.loads(created)["spec"]["tables"]] == schemas
    assert json.loads(run(tmp_path / "t.yaml", "-ojson")[1])["items"] == [yaml.safe_load(out)]


def test_stdin_is_read_and_utf8_is_written_in_any_locale():
    done = subprocess.run(
        [sys.executable, "-m", "dm_operator.cli.plugin", "import", "-"],
        input=(FILES / "task.yaml").read_bytes(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        check=True,
    )
    assert "café".encode() in done.stdout


def test_a_failure_prints_no_manifest(run, tmp_path):
    target = LOGIN | {"password:hunter2": None, "port": "hunter2"}
    (tmp_path / "t.yaml").write_text(json.dumps(task(target_database=target, task_mode="some")))
    code, out, err = run(FILES / "sources.yaml", tmp_path / "t.yaml")
    assert (code, out) == (5, "")
    assert [line.split(": ")[2] for line in err.splitlines()] == ["task-mode", "target-database"]
    assert "hunter2" not in err
    assert run(tmp_path / "absent.yaml")[:2] == (2, "")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="DM's sample files are not beside the checkout")
def test_dms_own_samples(apiserver):
    index = [line for line in (SAMPLES / "INDEX.txt").read_text().splitlines() if line]
    names = [line.split(":")[0] for line in index if "HAS-PLACEHOLDERS" not in line]
    refused, manifests = {}, []
    for name in names:
        try:
            result = translate(read_files([str(SAMPLES / name)]))
        except ImportRefused as error:
            refused[name] = error.refusals[0].split(": ")[1]
            continue
        manifests += result.manifests
        text = (SAMPLES / name).read_text()
        if "mysql-instances" in (file := yaml.safe_load(text)):
            sources = [{"source-id": each["source-id"]} for each in file["mysql-instances"]]
            schemas, tables = (_names_like(text, kind) for kind in ("db|schema", "tbl|table"))
            assert assert_same_as_dm(result, file, sources, schemas, tables), name
    assert refused == {
        "all_mode--dm-task-expression-filter.yaml": "expression-filter.delete-30",
        "expression_filter--dm-task2.yaml": "expression-filter.even_c",
        "incompatible_ddl_changes--dm-task.yaml": "filters.filter-01.action",
        "downstream_more_column--dm-task-incremental.yaml": "mysql-instances[0].meta",
        "master--task_advanced.yaml": "mydumpers.global.extra-args",
        "dmctl_basic--source1.yaml": "filters",  # imports together with its task, below
    }
    assert len(names) - len(refused) >= 0.8 * len(names)
    pair = [str(SAMPLES / f"dmctl_basic--{name}.yaml") for name in ("dm-task", "source1")]
    manifests += translate(read_files(pair)).manifests
    stream = yaml.safe_dump_all(manifests)
    said = apiserver.kubectl("create", "--dry-run=server", "-f-", stdin=stream)
    assert said.count("created (server dry run)") == len(manifests)


def _names_like(text, kind):
    """Names near those that a file's patterns mention."""
    lines = re.findall(rf"(?:{kind})(?:s|-name|-pattern):(.*(?:\n\s*- [\w\"]+$)*)", text, re.M)
    words = {"t", "test", "gho_t", *re.findall(r"\w\w+", " ".join(lines))}
    return sorted({name for word in words for name in (word, f"{word}1", word.upper())})
