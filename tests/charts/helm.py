"""The real Helm, with the checkout's charts."""

import json
import os
import subprocess

import yaml

from dm_operator.sandbox import programs
from tests.charts.tools import ROOT

OPERATOR, TASK = ROOT / "charts" / "dm-operator", ROOT / "charts" / "dm-task"
IMAGE = {"image": {"repository": "localhost/dm-operator", "tag": "test"}}


class HelmError(Exception):
    pass


def helm(*arguments, values=None, apiserver=None):
    """Without `apiserver`, it can find no cluster."""
    env = apiserver.client_env if apiserver else {"KUBECONFIG": os.devnull}
    result = subprocess.run(
        [programs.helm(), *arguments, *([] if values is None else ["--values=-"])],
        input=json.dumps(values),
        capture_output=True,
        text=True,
        env={**os.environ, "KUBERNETES_SERVICE_HOST": "", **env},
    )
    if result.returncode:
        raise HelmError(result.stderr + result.stdout)
    return result.stdout


def render(chart=OPERATOR, *, release="dm-operator", namespace="dm-system", **values):
    values = IMAGE | values if chart == OPERATOR else values
    return manifests(helm("template", release, chart, f"--namespace={namespace}", values=values))


def manifests(text):
    return [found for found in yaml.load_all(text, yaml.CSafeLoader) if found]


def of_kind(found, kind):
    return {each["metadata"]["name"]: each for each in found if each["kind"] == kind}


class Release:
    """Every change waits, as a user's `--wait` would."""

    def __init__(self, apiserver, chart, *, name, namespace, wait=True):
        self._apiserver, self._chart = apiserver, chart
        self.name, self.namespace = name, namespace
        self._wait = ["--wait", "--timeout=5m"] if wait else []

    def apply(self, values, *flags):
        return self._helm(["upgrade", "--install", self.name, self._chart], *flags, values=values)

    def rollback(self, revision):
        self._helm(["rollback", self.name, str(revision)])

    def uninstall(self):
        self._helm(["uninstall", self.name])

    def _helm(self, command, *flags, values=None):
        flags = [f"--namespace={self.namespace}", *self._wait, *flags]
        return helm(*command, *flags, values=values, apiserver=self._apiserver)
