"""What a change to a target table's definition means for the task's claim on it. Pure."""

from dataclasses import replace

from dm_operator.ledger.records import Doubt, TargetRecord
from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.tables.foreign_keys import Keys, all_alike


def surveyed(claim: TargetRecord, text: str, created: str) -> tuple[TargetRecord, Doubt | None]:
    """`created` is the server's UUID, a space, and the table's time of creation there."""
    now = _names(text)
    seen = claim.but(last=text, last_created=created, altering=False)
    if claim.altering:
        ours = claim.definition is not None and claim.definition == claim.last
        theirs = tuple(name for name in claim.their_columns if name in now)
        return seen.but(definition=text if ours else claim.definition, their_columns=theirs), None
    if claim.last is None:  # a claim of format 1
        made = _names(claim.definition) if claim.definition else set()
        return seen.but(their_columns=tuple(sorted(now - made)), their_rows=not made), None
    if claim.definition == claim.last and _but_for_parents(text) == _but_for_parents(claim.last):
        seen = seen.but(definition=text)  # its foreign keys follow our DDL on their parents
    theirs = tuple(sorted(now & {*claim.their_columns, *(now - _names(claim.last))}))
    rekeyed = not all_alike(_cascading(text), _cascading(claim.last))
    seen = seen.but(their_columns=theirs, their_keys=claim.their_keys or rekeyed)
    cause = "its foreign keys were changed" if rekeyed else _damage(claim, text, created)
    return seen, Doubt(f"{cause} on the target", by_hand=True) if cause else None


def _damage(claim: TargetRecord, text: str, created: str) -> str | None:
    assert claim.last
    after = parse_create_table(text)
    for column in parse_create_table(claim.last).columns:
        if not ((its := after.column(column.name)) and holds(its, column)):
            return f"its column {quote(column.name)} was narrowed or dropped"
    same_server = created.split()[0] == (claim.last_created or "").split()[0]
    return "it was restored or rebuilt" if same_server and created != claim.last_created else None


def _cascading(text: str) -> Keys:
    return tuple(key for key in parse_create_table(text).foreign_keys if key.cascades)


def _but_for_parents(text: str) -> object:
    schema = parse_create_table(text)
    return replace(schema, foreign_keys=()), [key.name for key in schema.foreign_keys]


def _names(text: str) -> set[str]:
    return {column.name.lower() for column in parse_create_table(text).columns}
