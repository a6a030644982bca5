"""Nobody can have a Secret sent to a server unless they may read it. On a real API server."""

import json

import pytest

from dm_operator.api.model import API_VERSION
from dm_operator.problem import Problem
from tests.support.waiting import eventually

SERVER = {"host": "db", "user": "dm", "passwordSecretRef": {"name": "mine"}}
THEIRS = {"passwordSecretRef": {"name": "theirs"}}
TASK = {"sources": [{"name": "one"}], "target": SERVER, "tables": [{"from": {"schema": "a"}}]}


@pytest.fixture(scope="module")
def apiserver(nodeless):
    nodeless.install("dm-system")
    return nodeless.apiserver


class Author:
    """May write our resources, and may get only the Secret `mine`."""

    def __init__(self, apiserver, namespace, subject):
        self._apiserver, self._namespace = apiserver, namespace
        self._login = ["--as", subject]
        self.kubectl("create", "serviceaccount", "gitops", admin=True)
        self.grant("write", subject, "--verb=*", "--resource=dmtasks,dmsources,dmcutovers")
        self.grant("mine", subject, "--verb=get", "--resource=secrets", "--resource-name=mine")
        eventually(lambda: "Secret theirs" in self.refusal("DMSource", SERVER | THEIRS, dry=True))

    def kubectl(self, *arguments, admin=False, stdin=""):
        login = [] if admin else self._login
        return self._apiserver.kubectl("-n", self._namespace, *login, *arguments, stdin=stdin)

    def grant(self, name, subject, *rule):
        self.kubectl("create", "role", name, *rule, admin=True)
        self.kubectl("create", "rolebinding", name, "--role", name, "--user", subject, admin=True)

    def refusal(self, kind, spec, *, admin=False, dry=False):
        """Empty if it is accepted."""
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "one"}, "spec": spec}
        flags = ["--server-side", "--force-conflicts", *["--dry-run=server"] * dry]
        try:
            self.kubectl("apply", *flags, "-f", "-", admin=admin, stdin=json.dumps(body))
        except Problem as problem:
            return problem.message
        return ""


@pytest.fixture(params=["jo", "system:serviceaccount:{}:gitops"], ids=["user", "gitops"])
def author(request, apiserver, namespace):
    author = Author(apiserver, namespace, subject := request.param.format(namespace))
    author.subject = subject
    return author


@pytest.mark.full
def test_a_secret_can_be_named_only_by_who_may_get_it(author):
    for theirs in (THEIRS, {"tls": {"secretName": "theirs"}}):
        assert "may not get that Secret" in author.refusal("DMSource", SERVER | theirs)
        assert "Secret theirs" in author.refusal("DMTask", TASK | {"target": SERVER | theirs})
    assert author.refusal("DMSource", SERVER) == author.refusal("DMTask", TASK) == ""
    assert "Secret theirs" in author.refusal("DMSource", SERVER | THEIRS)

    on_dm = TASK | {"engine": {"tidbDM": {"url": "http://dm"}}}
    author.kubectl("delete", "dmtask", "one")
    assert "every Secret" in author.refusal("DMTask", on_dm)
    author.grant("all", author.subject, "--verb=get", "--resource=secrets")
    eventually(lambda: author.refusal("DMTask", on_dm), equals="")


@pytest.mark.full_after_first
def test_anothers_secret_cannot_be_redirected_but_their_task_can_be_edited(author):
    server = SERVER | THEIRS
    assert author.refusal("DMSource", server, admin=True) == ""
    assert author.refusal("DMTask", TASK | {"target": server}, admin=True) == ""
    for change in ({"host": "evil"}, {"port": 1}, {"tls": {"mode": "Disabled"}}):
        assert "Secret theirs" in author.refusal("DMSource", server | change)
        assert "Secret theirs" in author.refusal("DMTask", TASK | {"target": server | change})
    assert author.refusal("DMTask", TASK | {"target": server, "paused": True}) == ""


@pytest.mark.full
def test_a_cutover_is_written_by_who_may_get_the_admins_secrets_and_moved_by_anyone(author):
    spec = {"task": "one", "freeze": {"method": "ReadOnly"}}
    assert "every Secret" in author.refusal("DMCutover", spec)
    assert author.refusal("DMCutover", spec, admin=True) == ""
    assert author.refusal("DMCutover", spec | {"state": "Switched"}) == ""
    assert "every Secret" in author.refusal("DMCutover", spec | {"accounts": ["root"]})
