"""Bringing views, routines, triggers and events to the other side."""

from collections.abc import Callable, Collection, Iterable, Mapping
from collections.abc import Set as AbstractSet
from functools import partial
from itertools import pairwise

from dm_operator.api.cutover import ObjectKind
from dm_operator.api.routing import SYSTEM_SCHEMAS, Router
from dm_operator.cutover.legs import Leg
from dm_operator.cutover.references import Names, cannot_bring
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger import locks
from dm_operator.ledger.cutovers import CutoverLedger
from dm_operator.ledger.locks import lock_name
from dm_operator.mysql.accounts import Account
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import database_collations, list_tables
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.objects import Kind, Named
from dm_operator.mysql.programs import Program, read_programs
from dm_operator.mysql.tokens import END
from dm_operator.problem import Problem

Programs = dict[Named, Program]

KINDS = {
    ObjectKind.VIEWS: {Kind.VIEW},
    ObjectKind.ROUTINES: {Kind.FUNCTION, Kind.PROCEDURE},
    ObjectKind.TRIGGERS: {Kind.TRIGGER},
    ObjectKind.EVENTS: {Kind.EVENT},
}
ROUTINES = KINDS[ObjectKind.ROUTINES]
PASSIVE = KINDS[ObjectKind.VIEWS] | ROUTINES
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "TRUNCATE", "CALL", "PREPARE"}
_WRITES |= {"CREATE", "ALTER", "DROP", "RENAME"}
_REHEARSAL = "cutover_rehearsal"


def concerns(router: Router, named: Named, table: str | None) -> bool:
    """Whether the object belongs with the selected tables."""
    if table:
        return router.route(TableName(named.name.schema, table)) is not None
    return router.route_schema(named.name.schema) is not None


def read(server: Connection, router: Router) -> Programs:
    return read_programs(server, partial(concerns, router))


def places(
    leg: Leg, programs: Programs, kinds: Collection[Kind], ledger: CutoverLedger
) -> dict[Named, TableName]:
    """The objects to bring along this leg, each with its name on the other side."""
    known = {Named(b.kind, b.on_target): b for b in ledger.objects if leg.back}
    mine = {Named(b.kind, b.on_target): b.name for b in ledger.objects if b.source == leg.source}
    found: dict[Named, TableName] = {}
    for named, program in programs.items():
        (schema, name), table = named.name, program.table
        if named.kind not in kinds or leg.router.left_out(named.name):
            continue
        if named in known and not table:
            found |= {named: mine[named]} if named in mine else {}
        elif not (leg.back and named in ledger.theirs):
            home = leg.router.route(TableName(schema, table)) if table else None
            found[named] = TableName(
                home.schema if home else leg.router.route_schema(schema) or "", name
            )
    return found


def names_along(
    leg: Leg,
    sessions: AdminSessions,
    placed: Mapping[Named, TableName],
    there: AbstractSet[TableName],
) -> Names:
    """`there` has the arriving side's tables. One that is not selected may be among them."""
    leaving = sessions[leg.leaving]
    moves = {
        name: leg.router.route(name) or (name if name in there else None)
        for name in list_tables(leaving)
        if name.schema.lower() not in SYSTEM_SCHEMAS
    }
    moves |= {named.name: new for named, new in placed.items() if named.kind is Kind.VIEW}
    routines = {
        named.name._replace(table=named.name.table.lower()): new
        for named, new in placed.items()
        if named.kind in ROUTINES
    }
    schemas = {s: leg.router.route_schema(s) for s in database_collations(leaving)}
    reshaped = {name for name in moves if (its := leg.router.shape(name)) and its.changes_columns}
    views = {named.name for named in placed if named.kind is Kind.VIEW}
    return Names(moves=moves, schema=schemas.get, reshaped=reshaped - views, routines=routines)


def combined(translations: Iterable[tuple[Named, Program]]) -> Programs:
    """Shards have their objects in common. Each comes with its name on its own side."""
    found: Programs = {}
    for origin, program in translations:
        if found.setdefault(program.named, program) != program:
            raise cannot_bring(origin, "another shard defines it otherwise")
    return found


def check_shards_alike(
    triggers: Mapping[Shard, set[Named]], routes: Mapping[Shard, TableName]
) -> None:
    """On a merged table, a trigger fires for the rows of every shard."""
    first: dict[TableName, Shard] = {}
    for shard, target in routes.items():
        other = first.setdefault(target, shard)
        if odd := triggers.get(shard, set()) ^ triggers.get(other, set()):
            raise cannot_bring(min(odd), f"{shard} and {other} are merged, and only one has it")


def bring(
    server: Connection,
    wanted: Programs,
    present: Programs,
    ours: AbstractSet[Named],
    between: Callable[[], object] = lambda: None,
) -> None:
    """Make the server's objects the wanted ones. Any that are not `ours` stay as they are."""
    todo = [p for named, p in sorted(wanted.items()) if not _same(p, present.get(named))]
    for named in sorted(ours & present.keys() - wanted.keys()):
        present[named].drop(server)
    databases = database_collations(server) if todo else {}
    for schema in {program.name.schema for program in todo} - databases.keys():
        its = (p.database_collation for p in wanted.values() if p.name.schema == schema)
        default = "".join(f" COLLATE {quote(name)}" for name in set(filter(None, its)))
        server.execute(f"CREATE DATABASE IF NOT EXISTS {quote(schema)}{default}")
    todo.sort(key=lambda program: (list(Kind).index(program.kind), program.order))
    while todo:  # a view needs those that it reads, and their definers need their grants
        between()
        failed = [(p, error) for p in todo if (error := _replace(server, p))]
        if len(failed) == len(todo):
            raise cannot_bring(failed[0][0].named, failed[0][1].message)
        todo = [program for program, _ in failed]


def in_former_order(
    programs: Programs, former: Iterable[Program], unmatched: Iterable[Program]
) -> Programs:
    """The other side's order says nothing of where a trigger that it lacks belongs."""
    orders = {trigger.named: trigger.order for trigger in former}
    mixed = {(trigger.name.schema, trigger.table) for trigger in unmatched}
    return programs | {
        named: program.but(order=orders.get(named, len(orders) + program.order))
        for named, program in programs.items()
        if (named.name.schema, program.table) in mixed
    }


def check_free(
    wanted: Programs, present: Programs, ours: AbstractSet[Named], tables: AbstractSet[TableName]
) -> None:
    for named, program in wanted.items():
        taken = named in present and named not in ours and not _same(program, present[named])
        if taken or (named.kind is Kind.VIEW and named.name in tables):
            raise cannot_bring(named, "the other side has an object of its own under that name")


def check_collations(server: Connection, programs: Iterable[Program]) -> None:
    """Under another default, a parameter or a variable would compare its text otherwise."""
    defaults = dict(database_collations(server))
    for program in programs:
        schema, its = program.name.schema, program.database_collation
        if its and (there := defaults.setdefault(schema, its)) != its:
            raise Problem(
                "ObjectRefused",
                f"the {program.named} was created when its schema's collation was {its}, and "
                f"would compare text by {there} on the other side. Give that schema the same "
                "default on both servers with ALTER DATABASE, and if it has changed since, create "
                "the object again.",
            )


def rehearse(server: Connection, programs: Iterable[Program]) -> None:
    """Create triggers and events where they do nothing, so that none fails during the freeze."""
    scratch = TableName(server.endpoint.checkpoint_schema, _REHEARSAL)
    with locks.locked(server, lock_name(*scratch), lambda: None):
        for program in programs:
            server.execute(f"DROP TABLE IF EXISTS {scratch.sql}")
            if program.table:
                model = TableName(program.name.schema, program.table)
                server.execute(f"CREATE TABLE {scratch.sql} LIKE {model.sql}")
            copy = program.but(name=scratch, table=scratch.table)
            if error := _replace(server, copy):
                raise cannot_bring(program.named, error.message)
            copy.drop(server)
        server.execute(f"DROP TABLE IF EXISTS {scratch.sql}")


def only_reading(programs: Programs) -> set[Named]:
    """The routines that surely write nothing, themselves or through another."""
    words = {
        named: {
            (token.name or "").upper()
            for (_, token), (_, after) in pairwise([*program.tokens(), (0, END)])
            if not (token.key in ("INSERT", "REPLACE", "TRUNCATE") and after.key == "(")
        }
        for named, program in programs.items()
        if named.kind in ROUTINES
    }
    writes = set(_WRITES)
    while found := {named for named in words if words[named] & writes}:
        writes |= {named.name.table.upper() for named in found}
        words = {named: its for named, its in words.items() if named not in found}
    return set(words)


def writing(programs: Programs) -> set[Named]:
    """The routines that may write."""
    return {named for named in programs if named.kind in ROUTINES} - only_reading(programs)


def triggers_on(server: Connection, tables: Collection[TableName]) -> Programs:
    return read_programs(server, lambda named, on: on and (named.name.schema, on) in tables)


def _same(one: Program, other: Program | None) -> bool:
    def essence(program: Program) -> Program:
        mode = program.sql_mode.replace("NO_AUTO_CREATE_USER,", "")  # MySQL 8 always has its effect
        return program.but(enabled=False, sql_mode=mode)

    return other is not None and essence(one) == essence(other)


def _grants_on(server: Connection, routine: Named) -> list[str]:
    """Dropping a routine revokes them."""
    rows = server.rows(
        "SELECT user, host, UPPER(proc_priv) FROM mysql.procs_priv "
        "WHERE (routine_type, db, routine_name) = %s AND proc_priv != ''",
        [(routine.kind.value, *routine.name)],
    )
    return [
        f"GRANT {rights.replace('GRANT', 'GRANT OPTION')} ON {routine.kind} {routine.name.sql} "
        f"TO {Account(user, host).sql}"
        for user, host, rights in rows
    ]


def _replace(server: Connection, program: Program) -> SqlError | None:
    try:
        grants = _grants_on(server, program.named) if program.kind in ROUTINES else []
        if program.kind is not Kind.VIEW:
            program.drop(server)
        program.create(server)
        for grant in grants:
            server.execute(grant)
    except SqlError as error:
        if error.transient:
            raise
        return error
    return None
