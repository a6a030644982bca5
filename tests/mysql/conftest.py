import pytest

from tests.support.random_tables import SESSION


@pytest.fixture
def session(source, unique):
    """A lax session on the source, in an empty database named `unique`."""
    with source.connect() as conn:
        conn.execute(f"CREATE DATABASE {unique}")
        conn.execute(f"USE {unique}")
        conn.execute(SESSION)
        yield conn
