import json
import subprocess
import sys

PARENT = """
import logging, subprocess, sys
from dm_operator import logs
logs.configure(logs.LogFormat(sys.argv[1]), logs.LogLevel.DEBUG)
logging.getLogger("kubernetes").debug("a Secret")
logging.getLogger("dm_operator.x").debug("table %s", "a\\nb", extra={"task": "ns/t"})
subprocess.run([sys.executable, "-c", sys.argv[2]], check=True)
"""
CHILD = """
import logging
from dm_operator import logs
logs.configure(task="ns/t", source="s1")
logging.getLogger("dm_operator.y").error("failed", exc_info=ValueError("why"))
"""


def logged(style):
    command = [sys.executable, "-c", PARENT, style, CHILD]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()


def test_plain_records_name_their_subject_and_stay_on_one_line():
    parent, child, trace = logged("plain")
    assert parent.endswith(r"Z DEBUG   [ns/t] table a\nb")
    assert child.endswith("Z ERROR   [ns/t s1] failed")
    assert trace == "  ValueError: why"


def test_a_child_process_inherits_json():
    parent, child = map(json.loads, logged("json"))
    assert (parent["level"], parent["task"], parent["message"]) == ("debug", "ns/t", "table a\nb")
    assert "source" not in parent
    assert (child["source"], child["exception"]) == ("s1", "ValueError: why")
