import pytest

from tests.support.audit import audit
from tests.support.cluster import Migration, running_cluster


@pytest.fixture(scope="package")
def cluster(scratch):
    with running_cluster(scratch / "cluster") as cluster:
        yield cluster


@pytest.fixture
def migration(cluster, unique, source, source2, target):
    """Whatever a test does, the barrier must hold, no password may leak, and deletion must work."""
    cluster.heal()
    migration = Migration(cluster, unique, {"one": source, "two": source2}, target)
    yield migration
    cluster.heal()
    leaks = migration.leaks()
    migration.close()
    assert leaks == []
    audit(cluster.etcd)
