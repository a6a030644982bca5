"""A test's migration, declared through the dm-task chart."""

from dm_operator.sandbox.ports import LOOPBACK
from tests.charts.helm import TASK, Release
from tests.support.cluster import Migration, condition


class Shop(Migration):
    """`host` is the address at which the operator and the workers find the databases."""

    def __init__(self, cluster, name, sources, target, *, host):
        super().__init__(cluster, name, sources, target)
        self._host = host
        self.release = Release(cluster.apiserver, TASK, name="shop", namespace=name)
        self.apply(*map(self.secret, [*sources, "target"]))

    def server(self, name, **changes):
        tls = {} if self._host == LOOPBACK else {"tls": {"mode": "VerifyCA", "secretName": name}}
        return super().server(name, **{"host": self._host, **tls, **changes})

    def values(self, *tables, source=None, **spec):
        """`source` changes every DMSource."""
        rules = [self.rule(table) for table in tables]
        return {
            "sources": {name: self.server(name, **(source or {})) for name in self.sources},
            "tasks": {"task": self.task(sources=self.sources, tables=rules, **spec)["spec"]},
        }

    def in_force(self):
        """Checks it at once, with no waiting, and returns the task's generation."""
        task = self.get()
        generation, status = task["metadata"]["generation"], task["status"]
        assert status.get("appliedGeneration") == status["observedGeneration"] == generation
        assert condition(status, "Ready")["status"] == "True"
        return generation
