"""A sandbox with sample data, started and ended in front of a person."""

import contextlib
import functools
import shlex
import time
from collections.abc import Iterator

from dm_operator.sandbox import blog, shop
from dm_operator.sandbox.cluster import WORKERS, Sandbox, install, running_sandbox
from dm_operator.sandbox.screen import Screen
from dm_operator.store import keys

_WATCH_SECONDS = 0.5


@contextlib.contextmanager
def stocked_sandbox(screen: Screen) -> Iterator[Sandbox]:
    install()
    screen.heading("Start real servers on loopback")
    with contextlib.ExitStack() as stack:
        with screen.busy("Starting Kubernetes, etcd and MySQL"):
            sandbox = stack.enter_context(running_sandbox())
            shop.seed(sandbox.sources)
            blog.seed(sandbox.sources["shard-1"])
        version = sandbox.apiserver.request("GET", "/version")["gitVersion"]
        screen.good(f"Kubernetes {version.lstrip('v').partition('-')[0]} with the CRDs, and etcd")
        with sandbox.target.connect() as db:
            version = db.value("SELECT VERSION()")
        rows = shop.SEED_ROWS * len(shop.TABLES)
        screen.good(f"MySQL {version}: two sources with {rows:,} rows, and an empty target")
        with screen.busy("Starting dm-operator"):
            _wait_for_components(sandbox)
        screen.good("The operator and two workers")
        yield sandbox


def _wait_for_components(sandbox: Sandbox) -> None:
    def announced(key: str) -> bool:
        return key in sandbox.etcd.read(key)

    announcements = [keys.LEADER, *map(keys.worker, WORKERS)]
    for process, key in zip(sandbox.components, announcements, strict=True):
        process.wait_until(functools.partial(announced, key), "appear in etcd")


def serve(screen: Screen) -> None:
    """Until interrupted. A process that ends is reported, and the rest go on: that is the user's
    experiment to make.
    """
    with stocked_sandbox(screen) as sandbox:
        screen.heading("Try it in another terminal")
        for command, comment in (
            (f"source {shlex.quote(str(sandbox.env_file))}", ""),
            ('kubectl apply -f "$SANDBOX/examples"', "copies shop.orders and shop.customers"),
            ("kubectl get dmtask shop", ""),
            ("mysql-1 -e 'DELETE FROM shop.orders LIMIT 5'", "a source; so is mysql-2"),
            ("warehouse -e 'SELECT COUNT(*) FROM shop.orders'", "the target"),
            ('tail -f "$SANDBOX"/logs/*', "the operator and the workers"),
        ):
            screen.command(command, comment)
        screen.heading("Ctrl-C stops the servers and deletes their data.")
        alive = sandbox.processes
        while True:
            time.sleep(_WATCH_SECONDS)
            ended = [process for process in alive if not process.running]
            for process in ended:
                screen.bad(f"{process.name} exited ({process.returncode}); see {process.log_path}")
            alive = [process for process in alive if process not in ended]
