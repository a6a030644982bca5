"""Which dm-masters a task may name. The operator sends passwords to that address."""

import fnmatch
from collections.abc import Sequence
from urllib.parse import urlsplit

from dm_operator.problem import Problem


def parts(url: str) -> tuple[str, str, int, str]:
    """The scheme, host, port and path. Raises ValueError for anything else in it."""
    split = urlsplit(url)
    if split.scheme not in ("http", "https") or not split.hostname:
        raise ValueError("it needs http:// or https:// and a host")
    if any(char in url for char in "@?#\\%") or ".." in split.path:
        raise ValueError("it may hold only a host, a port and a plain path")
    port = split.port or (443 if split.scheme == "https" else 80)
    return split.scheme, split.hostname, port, split.path.rstrip("/")


def check_url(url: str, allowed: Sequence[str]) -> None:
    """With nothing in `allowed`, any URL is. A * there stands for part of the host."""
    try:
        scheme, host, *rest = parts(url)
    except ValueError as error:
        raise Problem("InvalidSpec", f"spec.engine.tidbDM.url: {error}. Correct it.") from None
    if allowed and not any(
        (scheme, rest) == (other_scheme, other_rest) and fnmatch.fnmatchcase(host, other_host)
        for other_scheme, other_host, *other_rest in map(parts, allowed)
    ):
        raise Problem(
            "URLNotAllowed",
            f"this operator may not reach {url}. Use one that its --allow-dm-url flags list "
            f"({', '.join(allowed)}), or have this one added.",
        )
