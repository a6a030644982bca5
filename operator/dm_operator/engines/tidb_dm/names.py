"""What DM calls our tasks and sources. DM has no namespaces, and allows only short names."""

import base64
import hashlib
import re

PREFIX = "k8s-"
# A task's name begins those of its checkpoint tables, whose longest suffix takes 26 of 64.
_TASK_LENGTH = 38
_SOURCE_LENGTH = 32
_HASH_LENGTH = 10


def task_name(namespace: str, name: str) -> str:
    return _name(namespace, name, _TASK_LENGTH)


def source_name(namespace: str, name: str) -> str:
    return _name(namespace, name, _SOURCE_LENGTH)


def _name(namespace: str, name: str, length: int) -> str:
    digest = base64.b32encode(hashlib.sha256(f"{namespace}/{name}".encode()).digest())
    readable = re.sub(r"[^a-z0-9]", "-", f"{PREFIX}{name}-{namespace}")
    return f"{readable[: length - _HASH_LENGTH - 1]}-{digest[:_HASH_LENGTH].decode().lower()}"
