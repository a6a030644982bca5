"""A target with TLS, which DM's releases leave out when they show a task or delete it."""

import pytest
from aiohttp import web

from tests.store.test_client import self_signed
from tests.support.waiting import eventually_async
from tests.tidb_dm.conftest import on


@pytest.fixture
async def secure(dm, double, tmp_path):
    """The part of a spec for a target that requires TLS."""
    crt, key = self_signed(tmp_path)
    data = {"ca.crt": crt.read_text(), "tls.crt": crt.read_text(), "tls.key": key.read_text()}
    await dm.kube.request(
        "POST", dm.url("secrets"), {"metadata": {"name": "tls"}, "stringData": data}
    )
    double.target_requires_tls = True
    return {"target": dm.connection("target") | {"tls": {"mode": "VerifyCA", "secretName": "tls"}}}


@pytest.mark.full_after_first
@on("8.5", "master")
async def test_a_successor_takes_over_a_task_with_tls(dm, secure):
    await dm.syncing("a", **secure)
    await dm.remove()

    await dm.syncing("a", sync={"batchSize": 7}, **secure)

    assert await dm.batch() == 7
    assert dm.subtask("a").loaded["target_config"]["security"]["ssl_ca_content"]


@pytest.mark.full
async def test_a_task_without_tls_is_not_taken_for_one_with_it(dm, secure):
    await dm.syncing("a")
    await dm.remove()

    await dm.add_task("a", **secure)

    assert "should not be changed" in await dm.because("Stalled", "DMRefused")
    await dm.reports("Paused")


@pytest.mark.full
async def test_a_creation_whose_answer_was_lost_is_known_for_ours(dm, double, secure):
    async def lose_the_answer(call, handle):
        if (call.method, call.path) != ("POST", "tasks"):
            return None
        handle()
        return web.Response(status=502)

    double.hooks.append(lose_the_answer)

    await dm.syncing("a", **secure)


@pytest.mark.full
async def test_a_deletion_that_dm_cannot_make_says_how_to_finish_it(dm, double, secure):
    await dm.syncing("a", deletionPolicy="Delete", **secure)

    await dm.delete()

    async def said():
        return str((await dm.get())["status"]["conditions"])

    await eventually_async(said, until=lambda text: f"dmctl stop-task {dm.task}" in text)
    assert f"`dm_meta`.`{dm.task}_syncer_checkpoint`" in await said()
    double.dmctl_stop_task(dm.task)
    await eventually_async(dm.get, equals=None)
    assert not double.sources


@pytest.mark.full
async def test_a_task_that_never_ran_is_left_in_dm_and_can_be_resumed(dm, secure):
    await dm.run_task("a", paused=True, **secure)

    await dm.remove()

    assert "requires TLS" in (await dm.event("TaskLeftInDM"))["message"]
    await dm.syncing("a", **secure)
    assert dm.subtask("a").copies == 1


async def test_a_secret_without_an_authority_never_reaches_dm(dm, double, secure):
    await dm.kube.request("PATCH", dm.url("secrets", "tls"), {"data": {"ca.crt": None}})

    await dm.add_task("a", **secure)

    assert "trust any server" in await dm.because("Reconciling", "SecretKeyNotFound")
    assert not double.writes()
