import pytest

from tests.support.cluster import running_cluster
from tests.support.moving import moving_on


@pytest.fixture(scope="module")
def cluster(scratch, request):
    with running_cluster(scratch / request.module.__name__) as cluster:
        yield cluster


@pytest.fixture
def moving(cluster, unique, source2, target):
    with moving_on(cluster, unique, {"one": source2}, target) as moving:
        moving.create_writes()
        yield moving
