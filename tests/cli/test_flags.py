import subprocess
import sys

import pytest

from dm_operator.cli import flags
from dm_operator.cli.main import main

ETCD = "http://127.0.0.1:1"
WORKER = ["worker", "--name", "w", "--etcd", ETCD]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["walk"], "No such command 'walk'"),
        (["run", "--etcd-password", "hunter2"], "No such option"),
        (["run", "--etcd", "127.0.0.1:1"], "Write http://HOST:PORT"),
        (["run", "--etcd", f"{ETCD},"], "'' is not a URL"),
        (["run", "--etcd", "http://127.0.0.1:99999"], "is not a URL"),
        (["run", "--etcd", "http://root:hunter2@127.0.0.1:1"], "--etcd-password-file"),
        (["run", "--etcd", "http://root:hunter2,x@127.0.0.1:1"], "--etcd-password-file"),
        (["run", "--namespace", "a,b"], "repeat the flag"),
        (["run", "--allow-dm-url", "dm-master:8261"], "needs http://"),
        (["run", "--http", "8080"], "not HOST:PORT"),
        (["run", "--log-format", "xml"], "json"),
        (["run", "--etcd-ca-file", __file__], "need --etcd"),
        (["worker", "--etcd", ETCD], "--name"),
        (["worker", "--name", "w"], "--etcd"),
        (["worker", "--name", "", "--etcd", ETCD], "--name must be"),
        ([*WORKER, "--lease-seconds", "0"], "--lease-seconds"),
        ([*WORKER, "--etcd-ca-file", "no-such-file"], "does not exist"),
        ([*WORKER, "--etcd-ca-file", __file__], "Write https://"),
        ([*WORKER, "--etcd-cert-file", __file__], "--etcd-key-file"),
        ([*WORKER, "--etcd-user", "dm"], "--etcd-password-file"),
    ],
)
def test_a_bad_command_line_gets_one_line_and_status_2(arguments, said, capsys):
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    [line] = capsys.readouterr().err.splitlines()
    assert ended.value.code == 2
    assert said in line
    assert "hunter2" not in line


def test_etcd_urls_may_be_listed_or_repeated():
    none = dict.fromkeys(["ca_file", "cert_file", "key_file", "user", "password_file"])
    options = flags.etcd_options([f"{ETCD}, http://[::1]:2", ETCD], **none)
    assert options.urls == (ETCD, "http://[::1]:2")


def test_the_command_line_loads_no_heavy_library():
    code = "import sys, dm_operator.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"kopf", "kubernetes", "grpc", "rattler", "pymysql", "aiohttp"} & set(loaded)
