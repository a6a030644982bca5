"""Turns a server's Secret references into an endpoint. Nothing here is cached or logged."""

import base64
from dataclasses import replace
from typing import Any, Protocol

from dm_operator.api.config import TaskConfig
from dm_operator.api.source import Server
from dm_operator.kube.client import path
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.tls import Tls
from dm_operator.problem import Problem


class Getter(Protocol):
    async def get(self, url: str) -> dict[str, Any] | None: ...


async def resolve(client: Getter, namespace: str, server: Server) -> Endpoint:
    """Raises a transient `Problem`; a `KubeError` if the fault is the API server's."""
    password = ""
    if reference := server.password_secret_ref:
        found = await _read(client, namespace, reference.name, reference.key)
        if reference.key not in found:
            raise _missing_key(namespace, reference.name, f"key {reference.key!r}")
        password = found[reference.key]
    tls = None
    if server.tls:
        name = server.tls.secret_name
        tls = replace(
            await read_tls(client, namespace, name) if name else Tls(), mode=server.tls.mode
        )
    return Endpoint(
        host=server.host,
        port=server.port,
        user=server.user,
        password=password,
        tls=tls,
    )


async def resolve_target(client: Getter, config: TaskConfig) -> Endpoint:
    return with_ledger(await resolve(client, config.namespace, config.target), config)


def with_ledger(target: Endpoint, config: TaskConfig) -> Endpoint:
    return replace(target, checkpoint_schema=config.checkpoint_schema)


async def read_tls(client: Getter, namespace: str, name: str) -> Tls:
    found = await _read(client, namespace, name, "ca.crt", "tls.crt", "tls.key")
    if not found:
        raise _missing_key(namespace, name, "key 'ca.crt', 'tls.crt' or 'tls.key'")
    for key, partner in (("tls.crt", "tls.key"), ("tls.key", "tls.crt")):
        if key in found and partner not in found:
            raise _missing_key(namespace, name, f"key {partner!r} to go with {key!r}")
    return Tls(ca=found.get("ca.crt"), certificate=found.get("tls.crt"), key=found.get("tls.key"))


async def _read(client: Getter, namespace: str, name: str, *keys: str) -> dict[str, str]:
    secret = await client.get(path("secrets", namespace, name))
    if secret is None:
        raise not_found(namespace, name, keys[0])
    data = secret.get("data") or {}
    try:
        return {key: base64.b64decode(data[key] or "").decode() for key in keys if key in data}
    except UnicodeDecodeError:
        raise Problem(
            "InvalidSecret",
            f"Secret {namespace}/{name} holds bytes that are not UTF-8 text. "
            "Check that the value was base64-encoded exactly once.",
            transient=True,
        ) from None


def not_found(namespace: str, name: str, key: str = "password") -> Problem:
    return Problem(
        "SecretNotFound",
        f"Secret {namespace}/{name} does not exist. Correct the reference, or run: "
        f"kubectl create secret generic {name} -n {namespace} --from-file={key}=FILE",
        transient=True,
    )


def _missing_key(namespace: str, name: str, what: str) -> Problem:
    return Problem(
        "SecretKeyNotFound",
        f"Secret {namespace}/{name} has no {what}. Add it, or correct the reference.",
        transient=True,
    )
