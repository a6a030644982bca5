"""The account sees every table that the rules select. The server does not list the others."""

from dm_operator.api.patterns import NamePattern
from dm_operator.mysql.grants import Grants, missing_privileges
from dm_operator.mysql.names import TableName, quote
from dm_operator.replication.checks.scene import Scene

_SELECT = ("SELECT",)


def check_visible(scene: Scene) -> None:
    grants, router = Grants.of(scene.source), scene.router
    hidden = [name for name in grants.revoked("SELECT") if router.route_schema(name)]
    if hidden:
        raise missing_privileges(scene.source, _SELECT, f"{quote(hidden[0])}.*")
    if not grants.lacks(_SELECT):
        return
    for area, to in router.choices:
        schema, table = (
            max(part, key=lambda pattern: (_is_exact(pattern), len(pattern.prefix)))
            for part in (area.schema, area.table)
        )
        if to is None:
            continue
        if not _is_exact(schema):
            if not grants.covers_prefix("SELECT", schema.prefix if not schema.ignore_case else ""):
                raise missing_privileges(scene.source, _SELECT, "*.*")
        elif grants.lacks(_SELECT, TableName(schema.text, table.text if _is_exact(table) else "")):
            raise missing_privileges(scene.source, _SELECT, f"{quote(schema.text)}.*")


def _is_exact(pattern: NamePattern) -> bool:
    return pattern.literal and not pattern.ignore_case
