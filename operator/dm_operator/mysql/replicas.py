"""What a server says of the servers that it replicates from."""

from typing import NamedTuple

from dm_operator.mysql.connection import Connection


class Channel(NamedTuple):
    upstream: str
    uuid: str
    running: bool
    lag_seconds: int


def channels(server: Connection) -> list[Channel]:
    dialect = server.dialect.source
    source, replica = dialect.replica_words
    return [
        Channel(
            upstream=f"{row[f'{source}_Host']}:{row[f'{source}_Port']}",
            uuid=str(row[dialect.upstream_id]),
            running=row[f"{replica}_IO_Running"] == row[f"{replica}_SQL_Running"] == "Yes",
            lag_seconds=row[f"Seconds_Behind_{source}"] or 0,
        )
        for row in server.named_rows(f"SHOW {replica} STATUS")
    ]
