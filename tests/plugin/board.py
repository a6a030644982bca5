"""DMTasks on a real API server with no operator, so that a test decides what their status says."""

from typing import NamedTuple

from dm_operator.api.model import API_VERSION
from dm_operator.api.questions import PREFIX


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Board:
    def __init__(self, apiserver, namespace):
        self.apiserver, self.namespace = apiserver, namespace

    def path(self, name=""):
        return f"/apis/{API_VERSION}/namespaces/{self.namespace}/dmtasks/{name}".rstrip("/")

    def create(self, name="task", *, finalizers=(), **spec):
        defaults = {
            "sources": [{"name": "one"}, {"name": "two"}],
            "target": {"host": "target.invalid", "user": "dm"},
            "tables": [{"from": {"schema": "shop"}}],
        }
        metadata = {"name": name, "finalizers": list(finalizers)}
        body = {"apiVersion": API_VERSION, "kind": "DMTask", "metadata": metadata}
        return self.apiserver.request("POST", self.path(), body | {"spec": defaults | spec})

    def get(self, name="task"):
        return self.apiserver.request("GET", self.path(name))

    def patch(self, name="task", **parts):
        return self.apiserver.request("PATCH", self.path(name), parts)

    def delete(self, name="task"):
        self.apiserver.request("DELETE", self.path(name))

    def report(self, *kinds, name="task", generation=1, reason="Because", message="", **status):
        """Make these conditions true, and the others false."""
        conditions = [
            {
                "type": kind,
                "status": str(kind in kinds),
                "reason": reason,
                "message": message,
                "observedGeneration": generation,
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            }
            for kind in ("Ready", "Reconciling", "Stalled", "Loaded", "CaughtUp", "Finished")
        ]
        status = {"observedGeneration": generation, "conditions": conditions, **status}
        self.apiserver.request("PATCH", f"{self.path(name)}/status", {"status": status})

    def nonces(self, name="task"):
        return nonces(self.get(name))

    def answer(self, *nonces, state="Done", **rest):
        self.report("Ready", answers=[{"nonce": n, "state": state, **rest} for n in nonces])


def nonces(body):
    names = body["metadata"].get("annotations", ())
    return [name.removeprefix(PREFIX) for name in names if name.startswith(PREFIX)]


def source(name, expected="Running", stage="Running", acknowledged=True, **rest):
    entry = {"name": name, "expectedStage": expected, "stage": stage, "worker": "worker-0"}
    return {**entry, "acknowledged": acknowledged, **rest}
