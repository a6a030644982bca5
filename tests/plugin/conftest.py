import pytest

from dm_operator.cli.plugin.main import main
from dm_operator.client.client import Client
from tests.plugin.board import Board, Result


@pytest.fixture
def board(apiserver, namespace):
    board = Board(apiserver, namespace)
    yield board
    apiserver.request("DELETE", board.path())


@pytest.fixture
async def client(kubeconfig, namespace):
    async with await Client.connect(namespace=namespace) as client:
        yield client


@pytest.fixture
def run(capsys):
    """`kubectl dm` in this process."""

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, words)))
        return Result(ending.value.code or 0, *capsys.readouterr())

    return run
