import contextlib

import pytest

from tests.charts.nodeless import Nodeless


@pytest.fixture(scope="module")
def nodeless(scratch, request):
    with contextlib.ExitStack() as stack:
        yield Nodeless(scratch / request.module.__name__, stack)
