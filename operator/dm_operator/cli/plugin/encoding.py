"""Manifests and JSON are UTF-8, whatever the locale says."""

import io
import sys


def print_utf8() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
