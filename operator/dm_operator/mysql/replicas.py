"""What a server says of the servers that it replicates from."""

from typing import NamedTuple

from dm_operator.mysql.connection import Connection


class Channel(NamedTuple):
    upstream: str
    uuid: str
    running: bool
    lag_seconds: int


def channels(server: Connection) -> list[Channel]:
    renamed = server.version >= (8, 0, 22)
    source, replica = ("Source", "Replica") if renamed else ("Master", "Slave")
    return [
        Channel(
            upstream=f"{row[f'{source}_Host']}:{row[f'{source}_Port']}",
            uuid=row[f"{source}_UUID"],
            running=row[f"{replica}_IO_Running"] == row[f"{replica}_SQL_Running"] == "Yes",
            lag_seconds=row[f"Seconds_Behind_{source}"] or 0,
        )
        for row in server.named_rows(f"SHOW {replica} STATUS")
    ]
