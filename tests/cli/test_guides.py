"""Runs each guide's commands in a sandbox, and holds what they print against the guide.

In a guide, … stands for any text. Spacing does not count, and nor do times and long numbers.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dm_operator.sandbox.screen import Screen
from dm_operator.sandbox.session import stocked_sandbox

DOCS = Path(__file__).parents[2] / "docs"
GUIDES = [*sorted(DOCS.glob("guides/*.md")), DOCS / "walkthrough.md"]


def steps(guide):
    for block in re.findall(r"^```console\n(.*?)^```", guide.read_text(), re.M | re.S):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            yield re.fullmatch(r"([^\n]*<<'EOF'\n.*?\nEOF|[^\n]*)\n(.*)", step, re.S).groups()


def pattern(shown):
    """Small numbers are the guide's own data, and must be the same."""
    parts = (re.escape("".join(part.split())) for part in shown.split("…"))
    return re.sub(r"\d+\\\.\d+|\d{4,}", r"[\\d.]+", ".*".join(parts))


@pytest.mark.full
@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_a_guide_works_as_it_is_written(guide):
    with stocked_sandbox(Screen()) as sandbox:
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        for command, shown in steps(guide):
            ended = subprocess.run(
                ["bash", "-c", f'. "{sandbox.env_file}"; cd "$SANDBOX"\n{command}'],
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=300,
            )
            said = f"$ {command}\n{ended.stdout}"
            assert re.fullmatch(pattern(shown), "".join(ended.stdout.split())), said
            assert bool(ended.returncode) == bool(re.search("^error", shown, re.M | re.I)), said
