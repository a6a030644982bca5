"""What Flux's kustomize-controller does to our resources, by the rules seen in its version 1.9."""

import json

from tests.support.cluster import condition
from tests.support.waiting import eventually

MANAGER = "kustomize-controller"


def health(body):
    """The verdict of kstatus, by which Flux and Helm wait. It does not read Ready."""
    metadata, status = body["metadata"], body.get("status", {})
    if "deletionTimestamp" in metadata:
        return "Terminating"
    if status.get("observedGeneration", metadata["generation"]) != metadata["generation"]:
        return "InProgress"
    for kind, verdict in (("Reconciling", "InProgress"), ("Stalled", "Failed")):
        if condition(status, kind).get("status") == "True":
            return verdict
    return "Current"


class Git:
    """Syncs commits into a `Migration`'s namespace."""

    def __init__(self, migration):
        self._migration, self._manifests = migration, ()

    def commit(self, *manifests):
        """Apply these, and prune the rest of the last commit all at once."""
        stale = set(map(_name, self._manifests)) - set(map(_name, manifests))
        self._manifests = manifests
        if manifests:
            self.sync()
        if stale:
            self._migration.kubectl("delete", "--wait=false", *stale)

    def sync(self):
        for manifest, live in zip(self._manifests, self._live(), strict=True):
            if live:
                self._take_over(manifest, live)
        annotated = zip(self._manifests, self._live(), strict=True)
        items = [each for each, live in annotated if not (live and _is_only_created(each))]
        flags = ["--server-side", "--force-conflicts", f"--field-manager={MANAGER}"]
        self._kubectl("apply", *flags, items=items)

    def becomes(self, verdict):
        """Wait for it. A wait for Current also ends in the first moment that all seem so."""

        def overall():
            found = {health(body) for body in self._live() if "dm-operator" in body["apiVersion"]}
            return "Failed" if "Failed" in found else max(found)

        eventually(overall, equals=verdict)

    def _take_over(self, manifest, live):
        """Flux makes its own the fields of all managers named kubectl*, and so removes them."""
        entries = live["metadata"]["managedFields"]
        theirs = [each for each in entries if each["manager"].startswith("kubectl")]
        if not theirs or _is_only_created(manifest):
            return
        ours = next(each for each in entries if each["manager"] == MANAGER)
        for each in theirs:
            _merge(ours["fieldsV1"], each["fieldsV1"])
        patch = {"metadata": {"managedFields": [each for each in entries if each not in theirs]}}
        self._migration.kubectl("patch", _name(manifest), "--type=merge", "-p", json.dumps(patch))

    def _live(self):
        flags = ["--ignore-not-found", "--show-managed-fields", "--output=json"]
        found = json.loads(self._kubectl("get", *flags, items=self._manifests) or '{"items": []}')
        by_name = {_name(body): body for body in found.get("items", [found])}
        return [by_name.get(_name(manifest)) for manifest in self._manifests]

    def _kubectl(self, *arguments, items):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        apiserver, namespace = self._migration.cluster.apiserver, self._migration.name
        return apiserver.kubectl(f"--namespace={namespace}", *arguments, "-f", "-", stdin=text)


def _name(manifest):
    return f"{manifest['kind']}/{manifest['metadata']['name']}"


def _is_only_created(manifest):
    annotations = manifest["metadata"].get("annotations", {})
    return annotations.get("kustomize.toolkit.fluxcd.io/ssa") == "IfNotPresent"


def _merge(ours, theirs):
    for key, fields in theirs.items():
        _merge(ours.setdefault(key, {}), fields)
