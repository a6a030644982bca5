import pytest

from tests.conftest import OLD
from tests.replication.conftest import (  # noqa: F401 - fixtures
    _eager_timers,
    etcd_link,
    make_task,
    small_chunks,
)


@pytest.fixture(scope="module", params=OLD)
def old(request, start_module_mysql):
    return start_module_mysql(request.param)


@pytest.fixture(scope="module")
def mariadb(start_module_mysql):
    return start_module_mysql("mariadb")
