"""Switches and rollbacks under a writing application, with a process killed or frozen in each."""

import random
import time

from dm_operator.sandbox.mysql import MySQLServer
from tests.support.cluster import running_cluster
from tests.support.moving import Application, moving_on
from tests.support.waiting import eventually

FREEZE_SECONDS = 9  # longer than the operator's lease and the workers'


def soak_cutovers(moves, seed, directory, report=print):
    choose = random.Random(seed)
    with (
        MySQLServer(directory / "one", name="one") as source,
        MySQLServer(directory / "target", name="target", role="target") as target,
        running_cluster(directory / "cluster") as cluster,
        moving_on(cluster, "soak", {"one": source}, target) as moving,
    ):
        cluster.processes.operator(cluster.etcd, name="standby")
        moving.create_writes()
        moving.start()
        with Application(moving) as app:
            moving.prepare(timeout="2m")
            for number in range(moves):
                state, side = (("Switched", 1), ("RolledBack", 0))[number % 2]
                method = choose.choice(["ReadOnly", "LockAccounts"])
                locked = [moving.app] if method == "LockAccounts" else None
                moving.ask_for(state, freeze={"method": method, "accounts": locked})
                eventually(
                    lambda s=state: (
                        (now := moving.cutover_status()).get("step") or now["state"] == s
                    )
                )
                time.sleep(choose.uniform(0, 1.2))  # where the fault falls, not a wait
                victim, kills = choose.choice(cluster.processes.started), choose.random() < 0.5
                step = moving.cutover_status().get("step", "no step")
                if kills:
                    victim.kill()
                else:
                    victim.freeze()
                    time.sleep(FREEZE_SECONDS)
                cluster.heal()
                moving.reaches("Ready", state)
                app.writes_to(side)
                fate = "killed" if kills else "frozen"
                report(f"{state} by {method}; {victim.name} {fate} at {step}")
        app.check(target if moves % 2 else source, moves=moves)
        eventually(lambda: moving.rows(source, "writes") == moving.rows(target, "writes"))
        report(f"Each of {len(app.writes):,} acknowledged writes is on both sides once.")
