"""What the statements of an override's replaceWith must be."""

from dm_operator.api.task import TaskSource
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.tokens import scan
from dm_operator.problem import Problem

_ALLOWED = (sql.AlterTable, sql.CreateTable, sql.DropTables, sql.RenameTables, sql.TruncateTable)


def check_overrides(source: TaskSource) -> None:
    places = [override.at.strip() for override in source.overrides]
    for index, override in enumerate(source.overrides):
        field = f"overrides[{index}] of source {source.name}"
        if places.index(places[index]) < index:
            raise Problem("InvalidSpec", f"{field} has the `at` of an earlier one. Keep one.")
        if "@" not in override.at:
            raise Problem(
                "InvalidSpec",
                f"{field} names no transaction. Copy the whole of status.sources[].failedAt.",
            )
        for text in override.replace_with or ():
            if not _is_one_ddl(text):
                raise Problem(
                    "InvalidSpec",
                    f"{field} has {text[:80]!r} in replaceWith. Each entry must be one statement "
                    "that creates, alters, renames, truncates or drops a table or an index.",
                )


def _is_one_ddl(text: str) -> bool:
    try:
        single = ";" not in [token.key for token in scan(text)][:-1]
        return single and isinstance(parse(text, schema=""), _ALLOWED)
    except Problem:
        return False
