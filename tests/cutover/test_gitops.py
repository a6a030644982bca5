"""A migration that Git owns: applied again and again, judged by kstatus, reverted and pruned."""

import pytest

from tests.support.gitops import Git
from tests.support.moving import Application
from tests.support.waiting import eventually

pytestmark = pytest.mark.full


@pytest.fixture
def git(moving):
    return Git(moving)


def base(moving, **spec):
    """The task comes before what it needs."""
    return [moving.task(**spec), *moving.connections()]


def writable(moving):
    sides = {"source": "one", "target": moving.target}
    return [name for name, server in sides.items() if moving.accepts_writes(server)]


def wait_until_pruned(moving):
    eventually(
        lambda: [moving.get(), moving.get("cutover", plural="dmcutovers")], equals=[None] * 2
    )


def test_a_commit_is_healthy_only_once_it_is_in_force(moving, git):
    moving.cluster.operator.kill()
    git.commit(moving.cutover(), *base(moving))
    git.becomes("InProgress")
    moving.cluster.heal()
    git.becomes("Current")
    assert moving.cutover_status()["state"] == "Prepared"

    git.commit(moving.cutover(), *base(moving, tables=[moving.rule("writes", where="nope = 1")]))
    git.becomes("Failed")
    git.commit(moving.cutover(), *base(moving))
    git.becomes("Current")
    assert moving.get()["status"]["appliedGeneration"] == 3

    git.commit(moving.cutover(), *base(moving)[:-1], moving.source("one", user="nobody"))
    moving.wait("Reconciling", name="one", plural="dmsources", reason="SourceAccessDenied")
    git.becomes("InProgress")


def test_a_sync_leaves_a_pause_alone(moving, git):
    git.commit(*base(moving))
    git.becomes("Current")
    for which in (["--source", "one"], []):
        assert moving.dm("pause", "task", *which).returncode == 0
        paused = moving.get()["spec"]
        git.sync()
        assert moving.get()["spec"] == paused


def test_a_command_does_not_make_a_move_that_the_next_sync_would_reverse(moving, git):
    git.commit(moving.cutover(state="Switched"), *base(moving))
    git.becomes("Current")
    assert writable(moving) == ["target"]
    refused = moving.dm("rollback", "task")
    assert refused.returncode
    assert "spec.state" in refused.stderr
    assert moving.get("cutover", plural="dmcutovers")["spec"]["state"] == "Switched"
    assert moving.dm("cutover", "task").returncode == 0  # it asks for what Git has
    assert moving.dm("rollback", "task", "--force").returncode == 0
    assert writable(moving) == ["source"]


def test_commands_move_a_cutover_whose_state_is_not_in_git(moving, git):
    git.commit(moving.cutover(), *base(moving))
    git.becomes("Current")
    for command, side in (("cutover", "target"), ("rollback", "source")):
        assert moving.dm(command, "task").returncode == 0
        moved = moving.get("cutover", plural="dmcutovers")["spec"]
        git.sync()
        assert moving.get("cutover", plural="dmcutovers")["spec"] == moved
        assert writable(moving) == [side]


def test_no_switch_begins_while_a_sync_would_point_the_service_back(moving, git):
    spec = {"type": "ExternalName", "externalName": "localhost"}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "mysql"}, "spec": spec}
    commit = [service, moving.cutover(state="Switched", service={"name": "mysql"}), *base(moving)]
    git.commit(*commit)
    git.becomes("Failed")
    message = moving.reaches("Stalled", "ServiceFromGit")
    assert writable(moving) == ["source"]

    service["metadata"]["annotations"] = {"kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"}
    git.commit(*commit)
    moving.kubectl(*message.partition("run: kubectl ")[2].split())
    git.becomes("Current")
    git.sync()
    host = moving.kubectl("get", "service/mysql", "--output=jsonpath={.spec.externalName}")
    assert host == moving.server("target")["host"]


def test_no_revert_or_prune_undoes_a_switch(moving, git):
    rest = base(moving, deletionPolicy="Delete")
    with Application(moving, pause=0.05) as app:
        app.writes_to(0)
        git.commit(moving.cutover(state="Switched"), *rest)
        git.becomes("Current")
        git.commit(moving.cutover(state="Prepared"), *rest)
        git.becomes("Failed")
        git.commit()
        wait_until_pruned(moving)
        app.writes_to(1)
        assert writable(moving) == ["target"]
        git.commit(moving.cutover(state="RolledBack"), *rest)
        git.becomes("Current")
        app.writes_to(0)
    app.check("one", moves=2)


def test_a_completed_cutover_can_be_created_again(moving, git):
    completed = [moving.cutover(state="Completed"), *base(moving)]
    git.commit(*completed)
    moving.reaches("Stalled", "InvalidState")
    assert not moving.sql(
        moving.target, f"SELECT 1 FROM mysql.user WHERE user = '{moving.app}'", use=False
    )
    for state in ("Switched", "Completed"):
        git.commit(moving.cutover(state=state), *base(moving))
        git.becomes("Current")
    git.commit()
    wait_until_pruned(moving)
    git.commit(*completed)
    moving.reaches("Ready", "Completed")
    git.becomes("Current")
    assert writable(moving) == ["target"]


def test_a_prune_that_takes_the_secrets_during_a_freeze_thaws_the_source(moving, git):
    moving.run("one", "INSERT writes (token) VALUES ('a')")
    git.commit(moving.cutover(), *base(moving))
    git.becomes("Current")
    with moving.target.connect() as reader, moving.sources["one"].connect() as writer:
        # The freeze waits for the writer, whose change then waits for the reader.
        reader.execute("BEGIN")
        reader.execute(f"SELECT * FROM {moving.name}.writes FOR UPDATE")
        writer.execute("BEGIN")
        writer.execute(f"UPDATE {moving.name}.writes SET token = 'b'")
        git.commit(moving.cutover(state="Switched"), *base(moving))
        eventually(lambda: moving.cutover_status().get("step"), equals="Freezing")
        writer.execute("COMMIT")
        eventually(lambda: moving.cutover_status().get("step"), equals="Draining")
        assert not moving.accepts_writes("one")
        moving.kubectl("delete", "secrets", "--all")
        moving.kubectl("delete", "dmsources,dmtasks,dmcutovers", "--all", "--wait=false")
        eventually(lambda: moving.accepts_writes("one"))
    wait_until_pruned(moving)
    assert writable(moving) == ["source"]
