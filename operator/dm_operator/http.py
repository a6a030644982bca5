"""The probes and metrics that both the operator and a worker serve."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest

from dm_operator.problem import Problem

Check = Callable[[], str | None]
"""Says what is wrong, or None if all is well."""


@contextlib.asynccontextmanager
async def serve(
    address: str | None, *, live: Check, ready: Check, registry: CollectorRegistry = REGISTRY
) -> AsyncIterator[None]:
    """Serve /healthz, /readyz and /metrics on HOST:PORT; with no address, nothing."""
    if address is None:
        yield
        return

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    host, port = _split(address)
    app = web.Application()
    app.router.add_get("/healthz", _probe(live))
    app.router.add_get("/readyz", _probe(ready))
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Problem(
                "CannotListen",
                f"cannot listen on {address}: {error.strerror}. Give --http another address.",
            ) from None
        yield
    finally:
        await runner.cleanup()


def _probe(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_: web.Request) -> web.Response:
        fault = check()
        return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")

    return handle


def _split(address: str) -> tuple[str | None, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise Problem(
            "CannotListen", f"{address!r} is not an address. Write HOST:PORT, as in 127.0.0.1:8080."
        )
    return host.strip("[]") or None, int(port)
