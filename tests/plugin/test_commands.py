"""The commands' flags, output and exit codes, against a real API server."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from dm_operator.api.status import Tally
from dm_operator.cli.plugin import completion
from dm_operator.sandbox import programs
from tests.plugin.board import source
from tests.support.waiting import eventually

PLUGIN = [sys.executable, "-m", "dm_operator.cli.plugin"]
LOAD = {"rows": 250, "totalRows": 1000, "percent": 25.0, "etaSeconds": 90}


@pytest.fixture
def dm(run, kubeconfig, namespace):
    return lambda *words: run("-n", namespace, *words)


@pytest.mark.full
def test_exit_codes_and_one_line_errors(board, dm):
    board.create("ready")
    board.report("Ready", name="ready")
    board.create("stalled")
    board.report("Stalled", name="stalled", message="two\nlines \x1b[2J")
    board.create("going", finalizers=["example.com/held"])
    board.delete("going")
    board.create("new", paused=True)
    assert dm("wait", "dmtask/ready", "--for=ready") == (0, "dmtask/ready is ready\n", "")
    for code, text, words in [
        (1, "has not seen generation 1", "wait ready new --for=ready --timeout=0"),
        (2, "never finishes", "wait ready --for=finished"),
        (2, "'sunrise' is not one of", "wait ready --for=sunrise"),
        (2, "--for", "wait ready"),
        (2, "not a duration", "wait ready --for=ready --timeout=soon"),
        (2, "more than 0", "pause ready --timeout=0"),
        (2, "more than 0", "verify ready --timeout=0"),
        (2, "not the name of a DMTask", "wait ../secrets --for=ready"),
        (2, "has no source three", "pause ready --source=three"),
        (2, "paused as a whole", "resume new --source=one"),
        (2, "not the name of a namespace", "wait ready --for=ready -n .."),
        (2, "Use -n", "status ready -A"),
        (3, "does not exist", "wait new absent --for=ready"),
        (3, "does not exist", "status absent"),
        (3, "does not exist", "verify absent"),
        (4, "was deleted", "wait going --for=ready"),
        (5, r"two lines \x1b[2J", "wait new stalled --for=caught-up"),
        (6, "no context 'nowhere'", "status --context=nowhere"),
        (6, "does not exist", "status --kubeconfig=/nowhere"),
    ]:
        result = dm(*words.split())
        assert (result.code, result.out) == (code, ""), words
        assert result.err.startswith("error: "), words
        assert (text in result.err, result.err.count("\n")) == (True, 1), result.err
    assert (board.get("ready")["metadata"]["generation"], board.nonces("new")) == (1, [])
    board.patch("going", metadata={"finalizers": None})


@pytest.mark.parametrize(
    ("counts", "flags", "outcome", "code"),
    [
        ({}, [], "Match", 0),
        ({"filtered_rows": 1}, [], "Filtered", 9),
        ({"filtered_rows": 1}, ["--allow-filtered"], "Filtered", 0),
        ({"filtered_rows": 1, "undecided_rows": 1}, ["--allow-filtered"], "Inconclusive", 8),
        ({"filtered_rows": 1, "different_rows": 1}, ["--allow-filtered"], "Different", 7),
    ],
)
def test_only_equal_rows_pass_for_a_match(board, dm, counts, flags, outcome, code):
    board.create()
    board.report("Ready")
    tally = Tally(tables=1, rows=5, **counts).wire()
    done = {"kind": "Verify", "generation": 1, "answeredAt": "2026-01-01T00:00:00Z"}
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: board.answer(*eventually(board.nonces), tally=tally, **done))
        result = dm("verify", "task", "--timeout=60s", *flags)
    assert (result.out.split()[1], result.code) == (f"{outcome}:", code)


def test_the_first_kubeconfig_chooses_the_context(board, run, apiserver, tmp_path, monkeypatch):
    board.create()
    here = {"cluster": "sandbox", "user": "sandbox", "namespace": board.namespace}
    first = tmp_path / "first"
    contexts = [{"name": "mine", "context": here}]
    first.write_text(json.dumps({"current-context": "mine", "contexts": contexts}))
    monkeypatch.setenv("KUBECONFIG", f"{first}{os.pathsep}{apiserver.kubeconfig}")
    assert run("status", "task").code == 0
    assert "default/task does not exist" in run("--context", "sandbox", "status", "task").err
    assert run("status", "task", "--kubeconfig", apiserver.kubeconfig).code == 3


@pytest.mark.parametrize("text", ["contexts: 5", "current-context: [a]"])
def test_a_malformed_kubeconfig_is_named_and_completes_nothing(run, tmp_path, capsys, text):
    file = tmp_path / "config"
    file.write_text(text)
    completion.main(["status", "--kubeconfig", str(file), ""])
    assert capsys.readouterr().out == ":4\n"
    result = run("status", "--kubeconfig", file)
    assert (result.code, "malformed context" in result.err) == (6, True)


def test_status_says_what_is_wrong_and_whom_it_waits_for(board, dm, apiserver):
    uid = board.create()["metadata"]["uid"]
    board.report(
        "Stalled",
        reason="PauseTimeout",
        message="two did not pause. Look for [bold]a stuck worker.",
        phase="Updating",
        update={"step": "WaitingForPaused", "waitingFor": ["two"]},
        sources=[
            source("one", "Stopped", "Paused", unit="Load", load=LOAD),
            source("two", "Stopped", acknowledged=False, lagSeconds=75, missingRows=3),
        ],
        merges=[{"table": "`shop`.`orders`", "conflicts": ["one and two disagree on `price`"]}],
    )
    subject = {"kind": "DMTask", "namespace": board.namespace, "name": "task", "uid": uid}
    event = {"metadata": {"name": "e"}, "involvedObject": subject, "type": "Warning"}
    events = f"/api/v1/namespaces/{board.namespace}/events"
    apiserver.request("POST", events, event | {"reason": "Reassigned", "message": "two moves"})
    result = dm("status", "task")
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert {
        "Health: Stalled (PauseTimeout)",
        "To do: two did not pause. Look for [bold]a stuck worker.",
        "Update: WaitingForPaused, waiting for two",
        "one Stopped Paused worker-0 Load - [#####---------------] 25% of 1,000 rows, 1m30s left",
        "two Stopped Running (earlier) worker-0 - 1m15s -",
        "two: 3 changes found no row in the target. Run kubectl dm verify.",
        "conflict: one and two disagree on `price`",
    } <= set(lines), result.out
    assert lines[-1].endswith("Warning Reassigned two moves")
    assert "\x1b" not in result.out
    data = json.loads(dm("status", "task", "-o", "json").out)
    assert data == yaml.safe_load(dm("status", "task", "-oyaml").out)
    assert (data["health"]["word"], data["events"][0]["reason"]) == ("Stalled", "Reassigned")
    everywhere = [line.split()[:3] for line in dm("status", "-A").out.splitlines()]
    assert [board.namespace, "task", "Stalled"] in everywhere


def test_status_of_an_earlier_generation_is_not_healthy(board, dm):
    board.create()
    board.report("Ready")
    assert dm("status").out.splitlines()[1].split()[:2] == ["task", "Healthy"]
    board.patch(spec={"sync": {"batchSize": 7}})
    assert dm("status").out.splitlines()[1].split()[:2] == ["task", "Unknown"]


@pytest.mark.full
def test_watch_prints_each_change_until_the_task_is_deleted(board, kubeconfig):
    board.create()
    command = [*PLUGIN, "status", "task", "-w", "-n", board.namespace]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            health = (line.split()[1] for line in watch.stdout if line.startswith("Health:"))
            assert next(health) == "Unknown"
            board.report("Ready")
            assert next(health) == "Healthy"
            board.delete()
            assert watch.wait(90) == 4
        finally:
            watch.kill()


@pytest.mark.full
def test_a_terminal_shows_progress_and_ctrl_c_takes_the_question_back(board, kubeconfig):
    board.create()
    board.report("Ready", sources=[source("one", load=LOAD)])
    ours, theirs = pty.openpty()
    shown = bytearray()

    def read():
        try:
            while chunk := os.read(ours, 4096):
                shown.extend(chunk)
        except OSError:  # the terminal has closed
            pass

    command = [*PLUGIN, "wait", "task", "--for=caught-up", "-n", board.namespace]
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    with subprocess.Popen(command, stderr=theirs, env=env) as wait:
        try:
            os.close(theirs)
            reader = threading.Thread(target=read)
            reader.start()
            eventually(lambda: b"copying tables (one 25%)" in shown and board.nonces())
            wait.send_signal(signal.SIGINT)
            assert wait.wait(90) == 130
        finally:
            wait.kill()
    reader.join()
    os.close(ours)
    assert (b"\x1b[32m#####" in shown, board.nonces()) == (True, [])


@pytest.mark.parametrize(
    ("line", "candidates"),
    [
        ("w", "wait"),
        ("wait task --for ", "ready loaded caught-up finished"),
        ("wait task --for=c", "caught-up"),
        ("wait task --t", "--timeout"),
        ("-n NS wait task ", "taxes"),
        ("pause --namespace=NS task --source ", "one two"),
        ("status --context ", "sandbox"),
        ("status --kubeconfig /nowhere ", ""),
    ],
)
def test_completion(board, kubeconfig, capsys, line, candidates):
    board.create()
    board.create("taxes")
    completion.main(line.replace("NS", board.namespace).split(" "))
    assert capsys.readouterr().out.split() == [*candidates.split(), ":4"]


@pytest.mark.full
def test_kubectl_finds_the_plugin_and_its_completion(board, apiserver):
    board.create()
    board.report("Ready")
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, **apiserver.client_env, "PATH": path}

    def kubectl(*words):
        return subprocess.check_output([programs.kubectl(), *words], env=env, text=True)

    where = f"--namespace={board.namespace}"
    assert kubectl("dm", "wait", "task", "--for=ready", where) == "dmtask/task is ready\n"
    assert kubectl("__complete", "dm", "verify", where, "t").split() == ["task", ":4"]
