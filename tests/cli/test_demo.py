"""`dm-operator demo` and `sandbox`, run as a user runs them."""

import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from dm_operator.sandbox.cluster import install
from dm_operator.sandbox.components import DM_OPERATOR
from dm_operator.sandbox.process import Process
from tests.support.system import descendants, still_running
from tests.support.waiting import eventually

SECONDS = 400


class Command(Process):
    """Has a temporary directory of its own, so that whatever it leaves behind shows."""

    def __init__(self, name, directory):
        install()
        self.temporary = Path(tempfile.mkdtemp())
        self.family = set()
        env = {"TMPDIR": str(self.temporary), "NO_COLOR": "1", "FORCE_COLOR": ""}
        super().__init__(name, [*DM_OPERATOR, name], directory=directory, env=env)

    def until(self, condition):
        self.wait_until(condition, "get that far")
        self.family |= descendants(self.pid)

    def until_printed(self, text):
        self.until(lambda: text in self.log())

    def shell(self, script):
        [env] = self.temporary.glob("*/env")
        return subprocess.check_output(["sh", "-ec", f'. "$0"; {script}', env], text=True)

    def assert_ends_cleanly(self, status):
        assert self.wait(SECONDS) == status, self.log()
        assert "Traceback" not in self.log()
        assert self.family
        eventually(lambda: still_running(self.family), equals=set())
        assert list(self.temporary.iterdir()) == []
        self.temporary.rmdir()


@pytest.mark.full
def test_the_demo_shows_the_update_and_finds_the_data_equal(tmp_path):
    with Command("demo", tmp_path) as demo:
        demo.until_printed("follows its binlog")
        demo.assert_ends_cleanly(0)
    output = demo.log()
    steps = [
        "holds the task's latch",
        "expects shard-1 Stopped, shard-2 Stopped",
        r"reports shard-\d Paused",
        r"reports shard-\d Paused",
        "writes the config of generation 2",
        "expects shard-1 Running, shard-2 Running",
        r"reports shard-\d Running",
        r"reports shard-\d Running",
        "1 of 2 shards have changed",
        "2 of 2 shards have changed",
        r"The downtime was \d\.\d\d s",
        "The data matches",
    ]
    assert re.search(".*".join(steps), output, re.DOTALL), output
    assert len(re.findall(r"[\d,]{6} rows, identical", output)) == 3


@pytest.mark.full
def test_one_stray_row_in_the_target_fails_the_demo(tmp_path):
    with Command("demo", tmp_path) as demo:
        demo.until_printed("follows its binlog")
        demo.freeze()
        demo.shell("warehouse -e \"INSERT shop.orders VALUES (-1, 1, 0, 'new', NOW())\"")
        demo.thaw()
        demo.assert_ends_cleanly(1)
    assert re.search(r"✗ shop.orders .* 0 missing and 1 unexpected", demo.log())
    assert "The data does NOT match" in demo.log()


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_servers_start_leaves_nothing(tmp_path, number):
    with Command("demo", tmp_path) as demo:
        demo.until(lambda: any(demo.temporary.glob("*/mysql-1/mysql-1.log")))
        demo.signal(number)
        demo.assert_ends_cleanly(128 + number)


@pytest.mark.full
def test_the_sandbox_works_as_it_says_until_ctrl_c(tmp_path):
    with Command("sandbox", tmp_path) as sandbox:
        sandbox.until_printed("Ctrl-C")
        sandbox.shell('kubectl apply -f "$SANDBOX/examples"')
        sandbox.shell("kubectl wait dmtask/shop --for=condition=Loaded --timeout=180s")
        sandbox.shell("mysql-1 -e 'DELETE FROM shop.orders LIMIT 5'")
        count = "warehouse -Ne 'SELECT COUNT(*) FROM shop.orders'"
        sandbox.until(lambda: sandbox.shell(count) == "39995\n")
        sandbox.signal(signal.SIGINT)
        sandbox.assert_ends_cleanly(0)
