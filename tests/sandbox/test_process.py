import subprocess
import sys
import threading
from pathlib import Path

import pytest

from dm_operator.problem import Problem
from dm_operator.sandbox import ports
from dm_operator.sandbox.process import Process
from tests.support.system import descendants, still_running
from tests.support.waiting import eventually

OWNER = """
import sys
from dm_operator.sandbox.janitor import scratch_directory
from dm_operator.sandbox.process import Process
with scratch_directory() as directory:
    child = Process("child", ["sh", "-c", "sleep 600 & echo up; wait"], directory=directory).start()
    child.wait_until(child.log, "start")
    child.freeze()
    print(directory, flush=True)
    sys.stdin.read()
"""


def test_sigkill_of_the_owner_leaves_no_process_and_no_file():
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as owner:
        directory = Path(owner.stdout.readline().strip())
        family = descendants(owner.pid)
        assert len(family) == 3, "the janitor, a child and a grandchild"
        assert (directory / "child.log").exists()
        owner.kill()
    eventually(lambda: still_running(family), equals=set())
    assert not directory.exists()


def test_a_process_outlives_the_thread_that_started_it(tmp_path):
    process = Process("sleeper", ["sleep", "600"], directory=tmp_path)
    thread = threading.Thread(target=process.start)
    thread.start()
    thread.join()
    assert process.terminate() == -15


def test_terminate_reaches_a_frozen_process_and_it_can_start_again(tmp_path):
    script = "trap 'exit 7' TERM; echo up; while :; do sleep 1; done"
    with Process("trapper", ["sh", "-c", script], directory=tmp_path) as process:
        eventually(process.log, equals="up\n")
        process.freeze()
        assert process.terminate() == 7
        with pytest.raises(Problem, match="trapper exited with status 7"):
            process.check()
        process.start()
        eventually(lambda: process.log().count("up"), equals=2)


def test_a_port_that_another_process_reserved_is_not_given_out():
    reserved = ports.reserve_port()
    code = (
        "from dm_operator.sandbox import ports\n"
        f"ports._RANGE = range({reserved}, {reserved + 1})\n"
        "ports.reserve_port()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "found no free port" in result.stderr
