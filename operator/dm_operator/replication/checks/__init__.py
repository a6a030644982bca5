"""What replication assumes of a source, as one list that the precheck, each attempt and the
patrol all go through. Each check raises `Problem`, and changes nothing."""

from collections.abc import Callable

from dm_operator.replication.checks import binlog, loops, visibility
from dm_operator.replication.checks.scene import Scene

CHECKS: tuple[Callable[[Scene], None], ...] = (
    binlog.check_relayed,
    binlog.check_unfiltered,
    visibility.check_visible,
    loops.check_not_own_copy,
    loops.check_no_task_back,
    loops.check_no_clash,
)


def check_source(scene: Scene) -> None:
    for check in CHECKS:
        check(scene)
