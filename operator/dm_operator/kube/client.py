"""JSON requests to the API server, each with a deadline and one kind of error.

The `kubernetes` package supplies the login and the transport. Its generated API classes are not
loaded: they cost a second of CPU and 27 MB, and custom resources are plain JSON anyway.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import yaml
from kubernetes.aio import config as kubeconfig
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from dm_operator.api.model import GROUP, SOURCES, TASKS, VERSION
from dm_operator.problem import Problem

GROUP_VERSION = f"{GROUP}/{VERSION}"
MERGE_PATCH = "application/merge-patch+json"
REQUEST_SECONDS = 10.0

_login: Any = kubeconfig  # untyped


class KubeError(Problem):
    """`status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, reason: str, message: str, transient: bool, status: int) -> None:
        super().__init__(reason, message, transient)
        self.args = (reason, message, transient, status)
        self.status = status


def path(plural: str, namespace: str | None, name: str | None = None) -> str:
    """The URL path of a core resource or one of ours; without a namespace, of all of them."""
    parts = [f"/apis/{GROUP_VERSION}" if plural in (TASKS, SOURCES) else "/api/v1"]
    parts += ["namespaces", quote(namespace, safe="")] if namespace else []
    parts += [plural, quote(name, safe="")] if name else [plural]
    return "/".join(parts)


class Kube:
    """`async with await Kube.connect() as kube`."""

    def __init__(self, api: Any, file: str | None) -> None:
        self._api = api
        self._file = file

    @classmethod
    async def connect(cls, file: str | Path | None = None) -> Self:
        """Log in by `file`, $KUBECONFIG or ~/.kube/config; failing those, as the pod."""
        default = os.path.expanduser("~/.kube/config")  # noqa: ASYNC240
        chosen = str(file or os.environ.get("KUBECONFIG", ""))
        if not chosen and os.path.exists(default):  # noqa: ASYNC240
            chosen = default
        configuration = Configuration()
        await _load(configuration, chosen or None)
        return cls(ApiClient(configuration), chosen or None)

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
            await _load(self._api.configuration, self._file)
            status, data = await self._send(method, url, body, query, headers, seconds)
        try:
            answer = json.loads(data)
        except ValueError:
            answer = None
        if isinstance(answer, dict) and status < 300:
            return answer
        said = answer.get("message") if isinstance(answer, dict) else "an answer that is not JSON"
        message = f"the API server answered {status} to {method} {url}: {said}."
        if status in (401, 403):
            fix = "Grant it to the service account."
            raise KubeError("APIServerForbidden", f"{message} {fix}", True, status)
        raise KubeError("APIServerError", message, True, status)

    async def _send(
        self,
        method: str,
        url: str,
        body: object,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        seconds: float,
    ) -> tuple[int, bytes]:
        request = await self._api.param_serialize(
            method,
            url,
            query_params=list(query.items()) if query else None,
            header_params=headers,
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            timeout = aiohttp.ClientTimeout(total=seconds)
            response = await self._api.call_api(*request, _request_timeout=timeout)
            return response.status, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "no answer in time"
            raise KubeError(
                "APIServerUnreachable", f"cannot reach the API server: {cause}.", True, 0
            ) from None


async def _load(configuration: Configuration, file: str | None) -> None:
    try:
        if file:
            await _login.load_kube_config(
                file, client_configuration=configuration, persist_config=False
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
