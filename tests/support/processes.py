"""Operators and workers for a test or a module, killed at its end."""

from dm_operator.sandbox.components import component
from dm_operator.sandbox.process import Process


class Processes:
    """Each method returns a started `Process`: `.freeze()`, `.thaw()`, `.terminate()`, `.kill()`,
    `.start()` again, `.log()`. `etcd` is an `Etcd`, a `Proxy` or a URL; `flags` are passed on.
    """

    # Their logs are shown when a test fails.
    open = []  # noqa: RUF012

    def __init__(self, directory, apiserver):
        self.directory = directory
        self.apiserver = apiserver
        self.started = []

    def operator(self, etcd, *flags, namespace=None, name="operator", env=None):
        scope = ["--namespace", namespace] if namespace else []
        return self._component(name, ["run", *_etcd_flags(etcd), *scope, *flags], env)

    def worker(self, name, etcd, *flags, lease_seconds=None, env=None):
        lease = ["--lease-seconds", str(lease_seconds)] if lease_seconds else []
        arguments = ["worker", "--name", name, *_etcd_flags(etcd), *lease, *flags]
        return self._component(name, arguments, env)

    def run(self, name, command, *, env=None):
        """Any other program, pointed at the API server."""
        env = {**self.apiserver.client_env, **(env or {})}
        return self._start(Process(name, command, directory=self._next_directory(), env=env))

    def _component(self, name, arguments, env):
        directory = self._next_directory()
        return self._start(
            component(name, arguments, directory=directory, apiserver=self.apiserver, env=env)
        )

    def _next_directory(self):
        return self.directory / str(len(self.started))

    def _start(self, process):
        self.started.append(process)
        return process.start()

    def __enter__(self):
        self.open.append(self)
        return self

    def __exit__(self, *exc):
        self.open.remove(self)
        for process in self.started:
            process.kill()


def _etcd_flags(etcd):
    return ["--etcd", getattr(etcd, "url", etcd)] if etcd else []
