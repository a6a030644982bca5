"""JSON requests to the API server, each with a deadline and one kind of error.

The `kubernetes` package supplies the login and the transport. Its generated API classes are not
loaded: they cost a second of CPU and 27 MB, and custom resources are plain JSON anyway.
"""

import contextlib
import json
import os
import urllib.request
from collections.abc import AsyncGenerator, Iterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import yaml
from kubernetes.aio import config as kubeconfig
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from dm_operator.api.model import GROUP, VERSION
from dm_operator.problem import Problem

GROUP_VERSION = f"{GROUP}/{VERSION}"
MERGE_PATCH = "application/merge-patch+json"
REQUEST_SECONDS = 10.0
# The server ends a watch after this long, so one that outlasts it is on a dead connection.
WATCH_SECONDS = 20

_login: Any = kubeconfig  # untyped


class KubeError(Problem):
    """`status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, reason: str, message: str, transient: bool, status: int) -> None:
        super().__init__(reason, message, transient)
        self.args = (reason, message, transient, status)
        self.status = status


def path(plural: str, namespace: str | None, name: str | None = None) -> str:
    """The URL path of a core resource or one of ours; without a namespace, of all of them."""
    parts = [f"/apis/{GROUP_VERSION}" if plural.startswith("dm") else "/api/v1"]
    parts += ["namespaces", quote(namespace, safe="")] if namespace else []
    parts += [plural, quote(name, safe="")] if name else [plural]
    return "/".join(parts)


class Kube:
    """`async with await Kube.connect() as kube`."""

    def __init__(self, api: Any, file: str | None, context: str | None = None) -> None:
        self._api = api
        self._file = file
        self._context = context

    @classmethod
    async def connect(cls, file: str | Path | None = None, *, context: str | None = None) -> Self:
        """Log in by `file`, $KUBECONFIG or ~/.kube/config; failing those, as the pod."""
        default = os.path.expanduser("~/.kube/config")  # noqa: ASYNC240
        chosen = str(file or os.environ.get("KUBECONFIG", ""))
        if not chosen and os.path.exists(default):  # noqa: ASYNC240
            chosen = default
        configuration = Configuration()
        # Or aiohttp would look for a proxy at every request, on another thread.
        configuration.client_session_kwargs = {"trust_env": bool(urllib.request.getproxies())}
        await _load(configuration, chosen or None, context)
        return cls(ApiClient(configuration), chosen or None, context)

    @property
    def configuration(self) -> Configuration:
        """The server and the credentials in use."""
        configuration: Configuration = self._api.configuration
        return configuration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._api.close()

    async def get(self, url: str, *, seconds: float = REQUEST_SECONDS) -> dict[str, Any] | None:
        """None if there is no such object."""
        try:
            return await self.request("GET", url, seconds=seconds)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    async def request(
        self,
        method: str,
        url: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str | None = None,
        seconds: float = REQUEST_SECONDS,
    ) -> dict[str, Any]:
        """A PATCH is a merge patch unless `content_type` says otherwise. Raises `KubeError`."""
        headers = {
            "Accept": "application/json",
            "Content-Type": content_type
            or (MERGE_PATCH if method == "PATCH" else "application/json"),
        }
        status, data = await self._send(method, url, body, query, headers, seconds)
        if status == 401:  # the token may have been rotated
            await _load(self._api.configuration, self._file, self._context)
            status, data = await self._send(method, url, body, query, headers, seconds)
        return _answer(status, data, f"{method} {url}")

    async def watch(
        self, url: str, after: str, query: Mapping[str, str] | None = None
    ) -> AsyncGenerator[tuple[str, dict[str, Any]], None]:
        """Each change's type and object after a resource version, for up to `WATCH_SECONDS`.

        A version that the server has forgotten raises a `KubeError` with status 410.
        """
        query = {
            **(query or {}),
            "watch": "true",
            "resourceVersion": after,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        with _reaching():
            headers = {"Accept": "application/json"}
            seconds = WATCH_SECONDS + REQUEST_SECONDS
            response = (await self._open("GET", url, None, query, headers, seconds)).response
            with contextlib.closing(response):
                if response.status == 401:  # an ordinary request renews the token
                    await self.request("GET", url, query={"limit": "1"})
                    return
                if response.status != 200:
                    _answer(response.status, await response.read(), f"a watch of {url}")
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event["type"] == "ERROR":
                            failure = event["object"]
                            code = failure.get("code") or 500
                            _answer(code, json.dumps(failure).encode(), f"a watch of {url}")
                        yield event["type"], event["object"]

    async def _send(
        self,
        method: str,
        url: str,
        body: object,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        seconds: float,
    ) -> tuple[int, bytes]:
        with _reaching():
            response = await self._open(method, url, body, query, headers, seconds)
            return response.status, await response.read()

    async def _open(
        self,
        method: str,
        url: str,
        body: object,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        seconds: float,
    ) -> Any:
        # Without the body, which is plain JSON already and would only be copied value by value.
        _, address, signed, _, _ = await self._api.param_serialize(
            method,
            url,
            query_params=list(query.items()) if query else None,
            header_params=headers,
            auth_settings=["BearerToken"],
        )
        timeout = aiohttp.ClientTimeout(total=seconds)
        return await self._api.call_api(method, address, signed, body, _request_timeout=timeout)


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:
        cause = str(error) or "no answer in time"
        raise KubeError(
            "APIServerUnreachable", f"cannot reach the API server: {cause}.", True, 0
        ) from None


def _answer(status: int, data: bytes, asked: str) -> dict[str, Any]:
    try:
        answer = json.loads(data)
    except ValueError:
        answer = None
    if isinstance(answer, dict) and status < 300:
        return answer
    said = answer.get("message") if isinstance(answer, dict) else "an answer that is not JSON"
    if status == 404 and GROUP_VERSION in asked and not isinstance(answer, dict):
        said = f"it has no such resource. Install the CRDs of {GROUP_VERSION}"
    message = f"the API server answered {status} to {asked}: {said}."
    if status in (401, 403):
        fix = "Grant it to the user or service account."
        raise KubeError("APIServerForbidden", f"{message} {fix}", True, status)
    raise KubeError("APIServerError", message, True, status)


async def _load(configuration: Configuration, file: str | None, context: str | None) -> None:
    try:
        if file:
            await _login.load_kube_config(
                file, context, client_configuration=configuration, persist_config=False
            )
        else:
            _login.load_incluster_config(configuration)
    except (_login.ConfigException, OSError, yaml.YAMLError) as error:
        # A YAML error quotes the file, which holds credentials.
        cause = "it is not YAML" if isinstance(error, yaml.YAMLError) else str(error).rstrip(".")
        raise KubeError(
            "NoKubernetesLogin",
            f"cannot log in to Kubernetes by {file or 'a service account'}: {cause}. "
            "Set KUBECONFIG, or run in a pod.",
            True,
            0,
        ) from None
