"""The manifests in examples/, pointed at the sandbox's servers."""

import re
from collections.abc import Mapping
from pathlib import Path

from dm_operator.sandbox.ports import LOOPBACK

# Text rather than parsed YAML, so that the copies keep their comments for whoever edits them.
_ADDRESS = re.compile(r"host: (?P<host>\S+)(?P<gap>\s+)port: \d+")


def examples_directory() -> Path:
    """A wheel carries it inside the package; a checkout has it at the top."""
    package = Path(__file__).resolve().parents[1]
    packaged = package / "examples"
    return packaged if packaged.is_dir() else package.parents[1] / "examples"


def localise(manifest: str, ports: Mapping[str, int]) -> str:
    """Raises `KeyError` for a host that the sandbox lacks, rather than let it be dialled."""
    return _ADDRESS.sub(
        lambda at: f"host: {LOOPBACK}{at['gap']}port: {ports[at['host']]}", manifest
    )


def copy_examples(destination: Path, ports: Mapping[str, int]) -> None:
    origin = examples_directory()
    for path in origin.rglob("*.yaml"):
        copy = destination / path.relative_to(origin)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(localise(path.read_text(), ports))
