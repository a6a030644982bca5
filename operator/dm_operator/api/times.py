"""Durations and instants, as Kubernetes spells them."""

import re
from datetime import UTC, datetime

_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
DURATION = f"^({_PART})+$"


def seconds(duration: str) -> float:
    """Of text that matches `DURATION`."""
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, duration))


def stamp(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
