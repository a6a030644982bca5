"""What the checks look at. Each thing is asked of the server once, and only if a check needs it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from dm_operator.api.routing import Router
from dm_operator.api.status import NotCopied
from dm_operator.ledger.schema import MARKS
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.inspect import database_collations, list_tables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.objects import Kind, Named, list_objects, unseen_kinds
from dm_operator.mysql.replicas import Channel, channels


@dataclass
class Scene:
    source: Connection
    router: Router
    target_uuid: str

    @cached_property
    def databases(self) -> list[str]:
        return sorted(database_collations(self.source))

    @cached_property
    def selected_databases(self) -> list[str]:
        return [name for name in self.databases if self.router.route_schema(name)]

    @cached_property
    def tables(self) -> list[TableName]:
        return list_tables(self.source)

    @cached_property
    def objects(self) -> list[Named]:
        return list_objects(self.source, self.router.route_schema)

    @cached_property
    def not_copied(self) -> NotCopied:
        counts = Counter(each.kind for each in self.objects)
        unseen = unseen_kinds(self.source, self.selected_databases)
        triggers, events = (
            counts[kind] or (None if kind in unseen else 0) for kind in (Kind.TRIGGER, Kind.EVENT)
        )
        routines = counts[Kind.FUNCTION] + counts[Kind.PROCEDURE]
        return NotCopied(
            views=counts[Kind.VIEW], routines=routines, triggers=triggers, events=events
        )

    @cached_property
    def ledgers(self) -> set[str]:
        """The schemas of tasks that write to this server."""
        return {name.schema for name in self.tables if name.table == MARKS}

    @cached_property
    def channels(self) -> list[Channel]:
        return channels(self.source)
