"""Names that Kubernetes takes, and connections whose passwords and keys are left to Secrets."""

import hashlib
import re
import shlex
from dataclasses import dataclass

from dm_operator.dmctl.files import Database
from dm_operator.dmctl.notes import Notes
from dm_operator.mysql.tls import is_loopback

_VALID = re.compile(r"(?=.{1,63}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_HARMLESS = re.compile(
    r"tidb_\w+|\w+_timeout|foreign_key_checks|time_zone|sql_mode|max_execution_time", re.IGNORECASE
)
_TLS_KEYS = {"ca.crt": "ssl_ca", "tls.crt": "ssl_cert", "tls.key": "ssl_key"}


@dataclass(frozen=True, kw_only=True)
class NeededSecret:
    """A Secret that the manifests refer to. `options` fill it, for `kubectl create secret`."""

    name: str
    options: tuple[str, ...]


def object_name(text: str) -> str:
    """Depends on nothing else, so files imported apart agree, and a_b never replaces a-b."""
    if _VALID.fullmatch(text):
        return text
    words = re.sub("[^a-z0-9]+", "-", text.lower())[:56].strip("-")
    return f"{words or 'dm'}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def connection(
    database: Database, *, owner: str, where: str, notes: Notes
) -> tuple[dict[str, object], list[NeededSecret]]:
    server: dict[str, object] = {
        "host": database.host.removeprefix("[").removesuffix("]"),
        "port": database.port,
        "user": database.user,
    }
    secrets = []
    if database.password:
        name = f"{owner}-password"
        server["passwordSecretRef"] = {"name": name, "key": "password"}
        secrets.append(NeededSecret(name=name, options=("--from-literal=password=PASSWORD",)))
    if files := _tls_files(database):
        server["tls"] = {"mode": "VerifyCA", "secretName": f"{owner}-tls"}  # DM checks no name
        secrets.append(NeededSecret(name=f"{owner}-tls", options=files))
    elif not is_loopback(str(server["host"])):
        notes.warn(
            where,
            "DM connects to this server without TLS, and a DMTask verifies it by default. Unless "
            "its certificate is from a public authority, add tls: {mode: VerifyCA, secretName: "
            "NAME}, or tls: {mode: Disabled} to connect as DM does.",
        )
    if harmless := sorted(filter(_HARMLESS.fullmatch, database.session)):
        why = "this is left out: workers set up their own sessions, to copy values exactly."
        notes.warn(f"{where}.session.{', '.join(harmless)}", why)
    for variable in sorted(database.session.keys() - harmless):
        notes.refuse(
            f"{where}.session.{variable}",
            "session variables cannot be set, and this one may change what is written. "
            "Set it on the server if it matters, and remove it.",
        )
    return server, secrets


def _tls_files(database: Database) -> tuple[str, ...]:
    given = database.security.model_dump() if database.security else {}
    return tuple(
        shlex.quote(f"--from-file={key}={_path(given[field]) or key}")
        for key, field in _TLS_KEYS.items()
        if any(given.get(field + form) for form in ("", "_bytes", "_base64"))
    )


def _path(text: str) -> str:
    """Empty if the key itself was pasted where its path belongs."""
    return "" if "-----" in text else text
