"""The supervising half of a worker, on a real etcd and API server."""

import os
import signal
import time
import urllib.error

import pytest

from dm_operator.store import keys
from dm_operator.store.client import Delete, Put
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.worker.bench import Task, Worker


@pytest.fixture(scope="module")
def store(start_module_etcd):
    return start_module_etcd()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scripts")


@pytest.fixture(scope="module")
def worker(module_processes, store, directory):
    return Worker(module_processes, store, directory, "shared")


@pytest.fixture
def start_worker(processes, store, directory, unique):
    return lambda **settings: Worker(processes, store, directory, unique, **settings)


@pytest.fixture
def task(store, directory, namespace):
    task = Task(store, directory, namespace)
    yield task
    task.delete()


def gone(pid):
    try:
        os.kill(pid, 0)
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "Z"
    except ProcessLookupError:
        return True
    except FileNotFoundError:
        return False


def put_secret(apiserver, namespace, password, *, create=False):
    path = f"/api/v1/namespaces/{namespace}/secrets"
    secret = {"metadata": {"name": "login"}, "stringData": {"password": password}}
    apiserver.request(*(("POST", path) if create else ("PATCH", f"{path}/login")), secret)


def events(apiserver, namespace):
    found = apiserver.request("GET", f"/api/v1/namespaces/{namespace}/events")["items"]
    return [(event["type"], event["reason"], event["message"]) for event in found]


@pytest.mark.full
def test_running_waits_for_work_and_follows_its_progress(task, worker, store):
    task.script(working=False)
    task.run_on(worker)
    eventually(task.progress)
    assert task.stages() == ["Pending"]
    task.script(loaded=False)
    task.answer("Running", configRevision=task.configured, worker="shared")
    assert task.progress()["loaded"] is False
    assert task.progress()["configRevision"] == task.configured


def test_paused_waits_for_the_attempt_and_the_process_is_reused(task, worker):
    task.script(linger=True)
    task.run_on(worker)
    task.answer("Running")
    task.expect(a="Stopped")
    task.answer("Pausing")
    task.script()
    task.answer("Paused")
    assert len(task.journal("return")) == 1
    assert task.journal("fence") == []
    assert task.progress()["lagSeconds"] is None

    task.configure(generation=2)
    task.expect(a="Running")
    task.answer("Running", configRevision=task.configured)
    first, second = task.journal("start")
    assert (second["generation"], second["pid"]) == (2, first["pid"])
    child, parent = (os.getpriority(os.PRIO_PROCESS, p) for p in (first["pid"], worker.process.pid))
    assert child > parent or parent == 19


@pytest.mark.full
def test_a_child_that_will_not_stop_is_killed_and_fenced(task, worker):
    task.script(linger=True)
    task.run_on(worker)
    task.answer("Running")
    task.expect(a="Stopped")
    task.answer("Paused", fenced=True)
    assert gone(task.journal("start")[0]["pid"])
    assert [fence["owns"] for fence in task.journal("fence")] == [True]


def test_an_unchanged_source_answers_without_restarting(task, worker):
    task.run_on(worker, "ab")
    task.answer("Running", "a")
    task.expect(a="Running", b="Stopped")
    task.answer("Paused", "b")
    task.answer("Running", "a")
    assert len(task.journal("start", "a")) == 1


def test_a_failure_stays_failed_until_a_retry_works_and_spares_the_others(task, worker):
    task.script("a", problem=["BadRow", "a row is bad. Mend it."])
    task.run_on(worker, "ab")
    task.answer("Failed", "a", reason="BadRow", message="a row is bad. Mend it.", transient=False)
    task.answer("Running", "b")
    since = task.etcd.revision()

    task.script("a", working=False)
    task.expect(a="Running", b="Running")
    eventually(task.progress)
    task.answer("Failed", "a")
    task.script("a")
    task.answer("Running", "a", reason="")
    assert task.stages("a", after=since) == ["Failed", "Running"]
    assert len(task.journal("start", "b")) == 1


def test_a_transient_problem_is_pending_and_heals(task, worker):
    task.script(problem=["SourceUnreachable", "it is down.", True])
    task.run_on(worker)
    task.answer("Pending", reason="SourceUnreachable", transient=True)
    eventually(lambda: len(task.journal("start")) >= 2)
    task.script()
    task.answer("Running")


def test_a_bug_or_a_crash_is_failed(task, worker):
    task.script("a", crash=True)
    task.run_on(worker, "ab")
    assert "ZeroDivisionError" in task.answer("Failed", "a", reason="InternalError")["message"]
    task.answer("Running", "b")
    task.script("b", working=False)
    os.kill(task.journal("start", "b")[0]["pid"], signal.SIGKILL)
    assert "signal 9" in task.answer("Failed", "b", reason="SubtaskCrashed")["message"]
    assert "Traceback" in worker.process.log()


def test_failed_and_finished_answer_stopped(task, worker):
    task.script("a", problem=["BadRow", "a row is bad."])
    task.script("b", finish=True, loaded=False)
    task.run_on(worker, "ab")
    task.answer("Failed", "a")
    task.answer("Finished", "b")
    assert task.progress("b")["loaded"] is True
    task.expect(a="Stopped", b="Stopped")
    task.answer("Paused", "a")
    task.answer("Paused", "b")
    assert (len(task.journal("fence", "a")), len(task.journal("fence", "b"))) == (1, 0)


@pytest.mark.parametrize("secret", [None, "missing"])
def test_an_heir_answers_even_if_it_cannot_fence(task, worker, apiserver, secret):
    task.script(target_down=True)
    task.configure(secret=secret)
    task.expect(a="Stopped")
    task.give("a", worker)
    task.answer("Paused", fenced=False)
    assert len(task.journal("fence")) == (0 if secret else 1)
    assert eventually(lambda: events(apiserver, task.name))[0][1] == "FenceDeferred"


def test_a_source_with_no_config_answers_stopped(task, worker):
    task.expect(a="Stopped")
    task.give("a", worker)
    task.answer("Paused", configRevision=0)


def test_a_newer_config_fails_the_subtask_but_can_be_stopped(task, worker):
    task.run_on(worker)
    task.answer("Running")
    task.write(Put(key=keys.config(task.name), value=b'{"version": 99}'))
    task.answer("Failed", reason="NewerFormat")
    task.expect(a="Stopped")
    task.answer("Paused")


@pytest.mark.full
def test_progress_is_throttled_and_an_idle_subtask_writes_nothing(task, worker, store):
    def after_writes(count):
        before, wanted = store.revision(), len(task.journal("write")) + count
        began = time.monotonic()
        eventually(lambda: len(task.journal("write")) >= wanted)
        return store.history(keys.task(task.name), after=before), time.monotonic() - began

    task.run_on(worker)
    task.answer("Running")
    assert after_writes(25)[0] == []
    task.script(moving=True)
    writes, seconds = after_writes(30)
    assert {write.key for write in writes} == {keys.progress(task.name, "a")}
    assert len(writes) <= seconds + 2


@pytest.mark.full
def test_threads_of_several_subtasks_lose_no_update_of_a_merge_record(task, worker):
    for source in "ab":
        task.script(source, count=20)
    task.run_on(worker, "ab")
    for source in "ab":
        task.answer("Running", source)
    assert task.stored(f"{keys.task(task.name)}shard/a%2Fb/%C3%BC") == 40


def test_an_attempt_learns_the_reload_serial_that_another_source_recorded(task, worker):
    task.script("a", serial=7)
    task.run_on(worker)
    task.answer("Running")
    task.expect(a="Running", b="Running")
    task.give("b", worker)
    task.answer("Running", "b")
    assert [task.journal("start", source)[0]["serial"] for source in "ab"] == [None, 7]


def test_notices_become_one_event(task, worker, apiserver):
    task.script(notice=[task.name, "absent"])
    task.run_on(worker)
    eventually(lambda: len(task.journal("write")) > 5)
    wanted = [("Warning", "Noticed", "a: exists: False")]
    eventually(lambda: events(apiserver, task.name), equals=wanted)


def test_a_deleted_task_leaves_no_process_key_or_series(task, worker, store):
    task.script(moving=True)
    task.run_on(worker)
    task.answer("Running")
    series = f'dm_worker_stage{{namespace="{task.name}",source="a",stage="Running",'
    assert f'{series}task="{task.name}"}} 1.0' in worker.get("/metrics")
    task.delete()
    eventually(lambda: gone(task.journal("start")[0]["pid"]))
    eventually(lambda: task.name not in worker.get("/metrics"))
    assert store.read(keys.task(task.name)) == {}


@pytest.mark.full
def test_secrets_are_read_for_each_attempt_and_outlast_the_api_server(
    task, start_worker, apiserver, tmp_path
):
    def restart():
        task.expect(a="Stopped")
        task.answer("Paused")
        task.expect(a="Running")
        task.answer("Running")
        return task.journal("start")[-1]["password"]

    with Proxy(apiserver.port) as proxy:
        kubeconfig = apiserver.write_kubeconfig(tmp_path / "kubeconfig", port=proxy.port)
        task.configure(secret="login")
        task.expect(a="Running")
        task.give("a", start_worker(env={"KUBECONFIG": str(kubeconfig)}))
        task.answer("Pending", reason="SecretNotFound")
        put_secret(apiserver, task.name, "first", create=True)
        task.answer("Running")
        put_secret(apiserver, task.name, "second")
        assert restart() == "second"
        proxy.refuse()
        put_secret(apiserver, task.name, "third")
        assert restart() == "second"


@pytest.mark.full
def test_sigterm_stops_the_attempts_and_then_frees_the_name(task, start_worker):
    worker = start_worker(lease=600)
    task.run_on(worker)
    task.answer("Running")
    assert worker.process.terminate() == 0
    assert len(task.journal("return")) == 1
    assert task.journal("disowned") == []
    assert worker.registration() is None


@pytest.mark.full
def test_a_killed_worker_takes_its_children_and_comes_back_within_its_lease(task, start_worker):
    worker = start_worker(lease=600)
    task.run_on(worker, "ab")
    task.answer("Running", "a")
    task.answer("Running", "b")
    task.script("b", spin=True)
    old, written = worker.incarnation(), len(task.journal("write", "a"))
    eventually(lambda: len(task.journal("write", "a")) > written + 5)
    worker.process.signal(signal.SIGKILL, group=False)
    for source in "ab":
        eventually(lambda source=source: gone(task.journal("start", source)[0]["pid"]))

    worker.process.start()
    worker.incarnation(other_than=old)
    task.script("a", target_down=True)
    task.script("b")
    task.expect(a="Stopped", b="Stopped")
    task.give("a", worker)
    task.answer("Paused", "b", ownership=task.give("b", worker))
    # Unfenced, and for all this worker knows its predecessor is only cut off, and still writes.
    eventually(lambda: task.journal("fence", "a"))
    task.answer("Pausing", "a")
    assert len(task.journal("start", "a")) == 1


@pytest.mark.full
def test_a_live_worker_keeps_its_name(start_worker):
    first = start_worker()
    incarnation = first.incarnation()
    second = start_worker()
    eventually(lambda: "another live worker has that name" in second.process.log())
    assert first.registration() == incarnation
    with pytest.raises(urllib.error.HTTPError, match="503"):
        second.get("/readyz")
    assert first.get("/readyz") == second.get("/healthz") == "ok\n"


def test_a_frozen_supervisors_child_stops_writing_before_the_lease_ends(task, start_worker):
    worker = start_worker(lease=5)
    task.run_on(worker)
    task.answer("Running")
    old = worker.incarnation()
    worker.process.signal(signal.SIGSTOP, group=False)
    eventually(lambda: worker.registration() is None)
    expired = time.monotonic()
    eventually(lambda: any(entry["at"] > expired for entry in task.journal("disowned")))
    assert task.journal("write")[-1]["at"] < expired

    since = task.etcd.revision()
    task.expect(a="Stopped")
    worker.process.thaw()
    worker.incarnation(other_than=old)
    assert gone(task.journal("start")[0]["pid"])
    assert task.stages(after=since) == []


def test_a_former_owner_cannot_report(task, start_worker, worker, store):
    with Proxy(store.port) as proxy:
        former = start_worker(url=proxy.url)
        task.run_on(former)
        task.answer("Running")
        proxy.stall()
        task.script(problem=["BadRow", "a row is bad."])
        eventually(lambda: "BadRow" in former.process.log())
        task.script()
        ownership = task.give("a", worker)
        task.answer("Running", ownership=ownership)
        proxy.heal()
        eventually(lambda: task.name not in former.get("/metrics"))
    reports = store.history(keys.report(task.name), after=ownership)
    assert {write.json["worker"] for write in reports} == {"shared"}


@pytest.mark.full
def test_a_worker_whose_registration_is_deleted_registers_again(task, worker):
    old = worker.incarnation()
    task.write(Delete(key=keys.worker(worker.name)))
    assert worker.incarnation(other_than=old) != old
