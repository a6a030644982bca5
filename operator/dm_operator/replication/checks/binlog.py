"""The binlog holds every change to the selected tables."""

from dm_operator.mysql.binlog.stream import binlog_status
from dm_operator.mysql.names import quote
from dm_operator.replication.checks.scene import Scene
from dm_operator.replication.doubts import Compromised

_GAP = "the source's binlog has left changes out"


def check_relayed(scene: Scene) -> None:
    name = scene.source.dialect.variable("log_replica_updates")
    if scene.channels and not scene.source.value(f"SELECT @@{name}"):
        raise Compromised(
            "SourceMisconfigured",
            f"it is a replica that leaves replicated changes out of its binlog. Start it with "
            f"{name}=ON.",
            _GAP,
        )


def check_unfiltered(scene: Scene) -> None:
    _, _, only, ignored, _ = binlog_status(scene.source)
    if only:  # then the other option does not count
        option = "binlog-do-db"
        hidden = [name for name in scene.selected_databases if name not in only.split(",")]
    else:
        option = "binlog-ignore-db"
        hidden = [name for name in ignored.split(",") if name and scene.router.route_schema(name)]
    if hidden:
        raise Compromised(
            "SourceMisconfigured",
            f"its option --{option} keeps the changes of {quote(hidden[0])} out of the binlog. "
            "Restart it without that option, or leave that database out with spec.exclude.",
            _GAP,
        )
