"""Stored generated columns whose values depend on the session that wrote the row."""

from functools import lru_cache
from itertools import pairwise

from dm_operator.mysql.names import quote
from dm_operator.mysql.schema.model import TableSchema
from dm_operator.mysql.tokens import END, scan

# These follow lc_time_names, default_week_format or time_zone.
_FUNCTIONS = {"DATE_FORMAT", "DAYNAME", "MONTHNAME", "WEEK", "FROM_UNIXTIME", "UNIX_TIMESTAMP"}


@lru_cache(maxsize=1024)
def session_dependent(schema: TableSchema) -> tuple[str, ...]:
    """Their names. A TIMESTAMP is read and written in the session's time zone."""
    tainted = {quote(c.name).lower() for c in schema.columns if c.type == "timestamp"}
    found = []
    for column in (column for column in schema.columns if column.generated):
        tokens = pairwise([*scan(column.generated or ""), END])
        if column.type == "timestamp" or any(
            (token.text.lower() in tainted and then.key != "IS") or token.key in _FUNCTIONS
            for token, then in tokens
        ):
            tainted.add(quote(column.name).lower())
            found += [column.name] * column.stored
    return tuple(found)
