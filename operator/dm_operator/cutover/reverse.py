"""The rules of the streams back to the sources, or why there can be none. Pure."""

import glob
import re
from collections.abc import Collection, Iterator, Mapping

from dm_operator.api.config import TaskConfig
from dm_operator.api.cutover_record import Rules
from dm_operator.api.matching import Matcher
from dm_operator.api.routing import Router, for_source
from dm_operator.api.rules import Destination, Exclusion, Names, TableRule
from dm_operator.ledger.records import Tables, TargetRecord
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem


def obstacle(
    config: TaskConfig, tables: Mapping[str, Tables], claims: Mapping[TableName, TargetRecord]
) -> str | None:
    for source, records in tables.items():
        router = Router(config, source)
        for name, record in ((n, r) for n, r in records.items() if r.tracked):
            claim = claims.get(record.target)
            if claim and claim.merged:
                return f"{record.target} merges several tables"
            if record.shape:
                return f"the rule for {name} has a where, or changes its columns"
            if record.omitted or router.skips_rows(name) or router.keeps_rows(name):
                return f"a filter keeps {record.target} from being equal to its source"
            if claim and claim.last and _columns(claim.last) != _columns(record.definition):
                return f"{record.target} has other columns than its source"
    return None


def impossible(why: str) -> Problem:
    return Problem(
        "ReverseImpossible",
        f"the sources cannot be kept current after the switch, because {why}. To go on without a "
        "way back, set spec.reverse to false.",
    )


def rules(
    config: TaskConfig,
    tables: Mapping[str, Tables],
    schemas: Mapping[str, Collection[str]],
    on_target: Collection[TableName],
) -> dict[str, Rules]:
    """`schemas` has each source's databases, and `on_target` all of the target's tables."""
    patterns = {source: list(_patterns(config, source, schemas[source])) for source in tables}
    homes: dict[str, set[tuple[str, str]]] = {}
    for source, records in tables.items():
        pairs = [(n.schema, r.target.schema) for n, r in records.items() if r.tracked]
        for old, new in [*pairs, *((old, new) for old, new, _ in patterns[source])]:
            homes.setdefault(new, set()).add((source, old))
    found: dict[str, Rules] = {}
    for source, records in tables.items():
        # Where a schema has several homes, nothing tells which of them a new table belongs in.
        general = [rule for _, new, rule in patterns[source] if len(homes[new]) == 1]
        if len(tables) == 1 and all(len(its) == 1 for its in homes.values()):
            general += [r for r in for_source(config.tables, source) if r.to == Destination()]
        back = {r.target: name for name, r in records.items() if r.tracked}
        its = _completed(config, source, general, back, on_target)
        found |= {source: its} if its.tables else {}
    return found


def _patterns(
    config: TaskConfig, source: str, schemas: Collection[str]
) -> Iterator[tuple[str, str, TableRule]]:
    """Each rule that keeps its tables' names, turned round for each schema that it matches."""
    router = Router(config, source)
    for rule in for_source(config.tables, source):
        matches = Matcher(rule.from_, "").schema
        for old in () if rule.to.table else filter(matches, schemas):
            if router.route_schema(old):
                new = rule.to.schema_ or old
                also = tuple(Names(table=each.table) for each in rule.from_.also)
                match = rule.from_.model_copy(update={"schema_": _exact(new), "also": also})
                yield old, new, TableRule.parse({"from": match, "to": {"schema": old}})


def _completed(
    config: TaskConfig,
    source: str,
    general: list[TableRule],
    back: Mapping[TableName, TableName],
    on_target: Collection[TableName],
) -> Rules:
    """With a rule for each table that the general ones miss, and without the target's own
    tables."""
    changes = {"tables": tuple(general), "exclude": (), "filters": ()}
    route = Router(config.model_copy(update=changes), source).route
    named = [
        TableRule.parse({"from": _match(new), "to": old._asdict()})
        for new, old in back.items()
        if route(new) != old
    ]
    ours = {name.schema for name in back}
    theirs = {
        n if n.schema in ours else n._replace(table="")
        for n in on_target
        if n not in back and route(n)
    }
    exclude = tuple(Exclusion.parse(_match(name)) for name in sorted(theirs))
    return Rules(tables=(*named, *general), exclude=exclude)


def _match(name: TableName) -> dict[str, str]:
    return {"schema": _exact(name.schema), "table": _exact(name.table) or "*"}


def _exact(name: str) -> str:
    return re.sub("^~", "[~]", glob.escape(name))


def _columns(definition: str) -> set[str]:
    return {column.name.lower() for column in parse_create_table(definition).columns}
