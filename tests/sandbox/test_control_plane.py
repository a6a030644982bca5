import subprocess

import pytest

from dm_operator.sandbox import programs
from dm_operator.sandbox.apiserver import ApiError
from tests.support.waiting import eventually


def etcdctl(etcd, *arguments):
    command = [programs.ETCD.program("etcdctl"), f"--endpoints={etcd.url}", *arguments]
    subprocess.run(command, check=True, capture_output=True)


def test_etcd_keeps_its_history_across_a_crash(start_etcd):
    etcd = start_etcd()
    assert etcd.history() == []
    etcdctl(etcd, "put", "/a/1", '{"n": 1}')
    etcdctl(etcd, "put", "/a/2", "2")
    etcdctl(etcd, "del", "/a/1")
    etcdctl(etcd, "put", "/b", "3")
    etcd.kill()
    etcd.start()

    writes = [(write.revision, write.key, write.json) for write in etcd.history("/a/")]
    assert writes == [(2, "/a/1", {"n": 1}), (3, "/a/2", 2), (4, "/a/1", None)]
    assert [write.key for write in etcd.history(after=4)] == ["/b"]
    assert list(etcd.read("/a/")) == ["/a/2"]


@pytest.mark.full
def test_the_api_server_keeps_objects_across_a_restart(apiserver, namespace):
    apiserver.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}}, namespace=namespace
    )
    apiserver.stop()
    apiserver.start()
    listed = apiserver.kubectl("get", "configmaps,dmtasks", "-n", namespace, "-o", "name")
    assert listed == "configmap/kept\n"


@pytest.mark.full
def test_the_controller_manager_finishes_deleting_a_namespace(
    apiserver, controller_manager, namespace
):
    path = f"/api/v1/namespaces/{namespace}"
    apiserver.request("DELETE", path)

    def names():
        listed = apiserver.request("GET", "/api/v1/namespaces")["items"]
        return [item["metadata"]["name"] for item in listed]

    eventually(names, until=lambda found: namespace not in found)
    with pytest.raises(ApiError, match="not found"):
        apiserver.request("GET", path)
