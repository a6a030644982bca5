"""All that can be found out, and done, before a freeze."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dm_operator.api.cutover import CutoverSpec, FreezeMethod, ObjectKind, reverse_name
from dm_operator.api.cutover_record import TARGET, CutoverRecord, Rules
from dm_operator.cutover import accounts, checks, objects, reverse
from dm_operator.cutover.freeze import EXEMPTION
from dm_operator.cutover.legs import Leg, forward_legs
from dm_operator.cutover.objects import Programs
from dm_operator.cutover.references import Names, translated
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger.cutovers import CUTOVERS, Brought, CutoverLedger
from dm_operator.ledger.records import Tables
from dm_operator.ledger.schema import FORMAT, stored_format
from dm_operator.ledger.tables import TASKS, claims
from dm_operator.mysql.accounts import Account, locked_accounts
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.inspect import database_collations, list_tables
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.objects import Kind, Named, list_objects
from dm_operator.mysql.programs import Program, read_programs
from dm_operator.problem import Problem

_LONGEST_NAME = 253


@dataclass(frozen=True, kw_only=True)
class Prepared:
    legs: Sequence[Leg]
    routes: Mapping[Shard, TableName]
    """By each leg's source, and the table on the side that is left."""
    found: Mapping[str, Programs]
    """By source, the objects on the side that is left."""
    wanted: Mapping[str, Programs]
    """By server, the objects that the other side should have."""
    names: Mapping[str, Names]
    reverse: dict[str, Rules]

    @property
    def leaving(self) -> set[str]:
        return {leg.leaving for leg in self.legs}

    @property
    def arriving(self) -> set[str]:
        return {leg.arriving for leg in self.legs}

    def schemas(self, leg: Leg) -> set[str]:
        tables = {shard.table.schema for shard in self.routes if shard.source == leg.source}
        return tables | {named.name.schema for named in self.found[leg.source]}


def read_ledger(sessions: AdminSessions) -> CutoverLedger:
    target = sessions[TARGET]
    found = CUTOVERS.get(target, sessions.task) if stored_format(target) == FORMAT else None
    return found or CutoverLedger()


def save_ledger(sessions: AdminSessions, **changes: object) -> None:
    ledger = read_ledger(sessions)
    if (new := ledger.but(**changes)) != ledger:
        CUTOVERS.write(sessions[TARGET], {sessions.task: new})


def task_legs(sessions: AdminSessions) -> list[Leg]:
    """By the config that the target's tables stand under, whatever the DMTask says now."""
    stored = TASKS.get(sessions[TARGET], sessions.task) if stored_format(sessions[TARGET]) else None
    if stored is None:
        raise Problem("WaitingForTask", "the task has not started on this target.", transient=True)
    return forward_legs(stored.config)


def prepare(sessions: AdminSessions, spec: CutoverSpec, legs: Sequence[Leg]) -> Prepared:
    """Check everything, and give the other side its views, routines and accounts."""
    sessions.each(sessions.logins, lambda name: sessions[name].value("SELECT 1"))
    back, ledger = legs[0].back, read_ledger(sessions)
    tables = {leg.source: leg.tables(sessions[leg.arriving]) for leg in legs}
    routes = {Shard(s, n): r.target for s in tables for n, r in tables[s].items() if r.tracked}
    selected = {leg.source: _schemas(sessions, leg) for leg in legs}
    rules = {} if back or not spec.reverse else _reverse(sessions, legs, tables, selected)
    for leg in legs:
        sessions.each([leg.leaving], partial(_check_leaving, sessions, spec, selected[leg.source]))
    found = {leg.source: objects.read(sessions[leg.leaving], leg.router) for leg in legs}
    kinds = {kind for chosen in spec.objects for kind in objects.KINDS[chosen]}
    placed = {leg.source: objects.places(leg, found[leg.source], kinds, ledger) for leg in legs}
    there = {name: set(list_tables(sessions[name])) for name in {leg.arriving for leg in legs}}
    names = {
        leg.source: objects.names_along(leg, sessions, placed[leg.source], there[leg.arriving])
        for leg in legs
    }
    wanted = {
        server: objects.combined(
            (named, translated(found[leg.source][named], new, names[leg.source]))
            for leg in legs
            if leg.arriving == server
            for named, new in placed[leg.source].items()
        )
        for server in there
    }
    prepared = Prepared(
        legs=legs, routes=routes, found=found, wanted=wanted, names=names, reverse=rules
    )
    _check_shards(prepared, placed)
    for leg in () if back else legs:
        sessions.each([leg.source], partial(_check_way_back, sessions, spec, prepared, leg))
    _bring(sessions, spec, prepared, placed, there)
    return prepared


def _schemas(sessions: AdminSessions, leg: Leg) -> list[str]:
    return [s for s in database_collations(sessions[leg.leaving]) if leg.router.route_schema(s)]


def _check_leaving(
    sessions: AdminSessions, spec: CutoverSpec, schemas: Collection[str], name: str
) -> None:
    checks.check_sees_objects(sessions[name], schemas)
    checks.check_freezable(sessions, name, spec.freeze)


def _reverse(
    sessions: AdminSessions,
    legs: Sequence[Leg],
    tables: Mapping[str, Tables],
    schemas: Mapping[str, Collection[str]],
) -> dict[str, Rules]:
    config, target = legs[0].config, sessions[TARGET]
    if why := reverse.obstacle(config, tables, claims(target, *sessions.task)):
        raise reverse.impossible(why)
    if len(reverse_name(config.name)) > _LONGEST_NAME:
        raise reverse.impossible("the task's name is too long")
    checks.check_has_binlog(target)
    return reverse.rules(config, tables, schemas, list_tables(target))


def _check_way_back(
    sessions: AdminSessions, spec: CutoverSpec, prepared: Prepared, leg: Leg, name: str
) -> None:
    switched_off = {Kind.EVENT, Kind.TRIGGER} if spec.reverse else {Kind.EVENT}
    programs = [p for p in prepared.found[name].values() if p.kind in switched_off]
    checks.check_can_create(sessions[name], programs)
    events = (p for p in programs if p.enabled and not leg.router.left_out(p.name))
    if ObjectKind.EVENTS in spec.objects and any(events):
        checks.check_schedulers(sessions[name], sessions[TARGET], spec.freeze)
    if spec.reverse:
        checks.check_reversible(sessions, leg, prepared.schemas(leg))
        if spec.freeze.method is FreezeMethod.READ_ONLY and objects.writing(prepared.found[name]):
            checks.check_lockable(sessions, name, ())


def _check_shards(prepared: Prepared, placed: Mapping[str, Mapping[Named, TableName]]) -> None:
    triggers: dict[Shard, set[Named]] = {}
    for source, its in placed.items():
        for named, new in its.items():
            if table := prepared.found[source][named].table:
                shard = Shard(source, TableName(named.name.schema, table))
                triggers.setdefault(shard, set()).add(Named(named.kind, new))
    objects.check_shards_alike(triggers, prepared.routes)


def _bring(
    sessions: AdminSessions,
    spec: CutoverSpec,
    prepared: Prepared,
    placed: Mapping[str, Mapping[Named, TableName]],
    tables: Mapping[str, set[TableName]],
) -> None:
    back, ledger = prepared.legs[0].back, read_ledger(sessions)
    brought = tuple(
        Brought(kind=named.kind, source=source, name=a, on_target=b)
        for source, its in placed.items()
        for named, new in its.items()
        for a, b in [(new, named.name) if back else (named.name, new)]
    )
    logins = {} if back else _accounts(sessions, spec, prepared)
    made = (*ledger.accounts, *accounts.check_free(sessions[TARGET], logins, ledger.accounts))
    present, ours = dict[str, Programs](), dict[str, set[Named]]()
    for server, wanted in prepared.wanted.items():
        ours[server] = owned(ledger, server)
        schemas = {named.name.schema for named in (*wanted, *ours[server])}
        schemas |= {new.schema for new in prepared.routes.values()}
        present[server] = _in_schemas(sessions[server], schemas)
        objects.check_free(wanted, present[server], ours[server], tables[server])
        objects.check_collations(sessions[server], wanted.values())
        _check_definers(sessions[server], wanted.values(), logins)
    theirs = (
        present.get(TARGET, {}).keys() - ours.get(TARGET, ()) - {*prepared.wanted.get(TARGET, ())}
    )
    # First, so that a crash leaves nothing of ours looking like a user's.
    save_ledger(
        sessions,
        objects=tuple(dict.fromkeys((*ledger.objects, *brought))),
        accounts=tuple(dict.fromkeys(made)),
        theirs=ledger.theirs if back else tuple(sorted(theirs)),
    )
    if logins:
        alone = {*made} - _shared(sessions, prepared, made)
        accounts.create(sessions[TARGET], logins, alone, _frozen(spec, ledger, made))
    harmless = objects.only_reading(prepared.wanted.get(TARGET, {}))
    let_read = partial(accounts.let_read, sessions[TARGET], logins, made, harmless)
    for server, wanted in prepared.wanted.items():
        passive = {named: p for named, p in wanted.items() if named.kind in objects.PASSIVE}
        active = wanted.keys() - passive.keys()
        spare = (
            ours[server] - active - (_still_on_target(sessions, ledger, server) if back else set())
        )
        objects.bring(sessions[server], passive, present[server], spare, let_read)
        objects.rehearse(sessions[server], (wanted[named] for named in sorted(active)))
    if not back:
        _plan_grants(sessions, spec, logins, made, let_read())
    save_ledger(sessions, objects=brought)


def _still_on_target(sessions: AdminSessions, ledger: CutoverLedger, source: str) -> set[Named]:
    """A source loses an object of its own only if the application has dropped the copy."""
    there = set(list_objects(sessions[TARGET], lambda _: True))
    mine = (each for each in ledger.objects if each.source == source)
    return {Named(each.kind, each.name) for each in mine if (each.kind, each.on_target) in there}


def _shared(sessions: AdminSessions, prepared: Prepared, made: Collection[Account]) -> set[Account]:
    """We created them, but an application may be at work under them on the target by now."""
    target = sessions[TARGET]
    schemas = {new.schema for new in prepared.routes.values()}
    schemas |= {named.name.schema for named in prepared.wanted[TARGET]}
    schemas |= {
        new
        for leg in prepared.legs
        for old in prepared.schemas(leg)
        if (new := leg.router.route_schema(old))
    }
    tasks = {*target.rows(f"SELECT namespace, name FROM {CUTOVERS.sql(target)}")} - {sessions.task}
    others = (its for task in tasks if (its := CUTOVERS.get(target, task)) and its.switched)
    granted = " ".join(grant for its in others for grant in its.grants)
    return accounts.serving_others(target, made, schemas) | {a for a in made if a.sql in granted}


def _frozen(
    spec: CutoverSpec, ledger: CutoverLedger, made: Collection[Account]
) -> Collection[Account]:
    """Those whose lock is, or may be, a freeze."""
    if spec.freeze.method is FreezeMethod.EXTERNAL:
        return made
    closed = CutoverRecord.read(ledger.record).closed if ledger.record else {}
    return [account for closure in closed.values() for account in closure.accounts]


def owned(ledger: CutoverLedger, server: str) -> set[Named]:
    """The objects on that server which stand for others on the other side."""
    if server == TARGET:
        return {Named(each.kind, each.on_target) for each in ledger.objects}
    return {Named(each.kind, each.name) for each in ledger.objects if each.source == server}


def _in_schemas(server: Connection, schemas: Collection[str]) -> Programs:
    return read_programs(server, lambda named, _: named.name.schema in schemas)


def _check_definers(
    server: Connection, programs: Collection[Program], coming: Collection[Account]
) -> None:
    known = {*locked_accounts(server), *coming} if programs else set()
    for program in programs:
        if program.definer not in known:
            why = f"the other side lacks its definer. Add {program.definer} to spec.accounts"
            raise Problem("ObjectRefused", f"the {program.named} would not run, because {why}.")


def _accounts(
    sessions: AdminSessions, spec: CutoverSpec, prepared: Prepared
) -> dict[Account, accounts.Definition]:
    """With their grants as the target needs them. The first source that has one gives its hash."""
    named, found = [*map(Account.parse, spec.accounts)], dict[Account, accounts.Definition]()
    for leg in prepared.legs if named else ():
        schemas, names = prepared.schemas(leg), prepared.names[leg.source]
        for account, its in accounts.read(sessions[leg.source], named).items():
            first = found.get(account) or replace(its, grants=())
            grants = (new for old in its.grants for new in accounts.routed(old, names, schemas))
            found[account] = replace(first, grants=tuple(dict.fromkeys((*first.grants, *grants))))
    for account in named:
        if account not in found:
            raise accounts.refused(account, "no source has it")
        if account.user in checks.our_users(sessions, TARGET):
            raise accounts.refused(
                account, "the migration itself logs in to the target as that user"
            )
    exempt = (account for account, its in found.items() if its.ignores_read_only)
    if (
        spec.reverse
        and spec.freeze.method is FreezeMethod.READ_ONLY
        and (one := next(exempt, None))
    ):
        raise Problem("CannotFreeze", f"{one} may write under read_only. Use LockAccounts.")
    return found


def _plan_grants(
    sessions: AdminSessions,
    spec: CutoverSpec,
    logins: Mapping[Account, accounts.Definition],
    made: Collection[Account],
    first: Sequence[str],
) -> None:
    target = sessions[TARGET]
    grants = [(a, g) for a, its in logins.items() for g in its.grants if a in made or not g.revoked]
    tried = list(grants)
    if spec.reverse:
        sessions.each([TARGET], partial(_check_leaving, sessions, spec, ()))
        if spec.freeze.method is FreezeMethod.READ_ONLY:
            exemption = accounts.Grant(what=(EXEMPTION,), schema="*")
            tried.append((Account(sessions.endpoint(TARGET, admin=False).user, "%"), exemption))
    if tried:
        accounts.rehearse(target, tried)
    save_ledger(sessions, grants=(*first, *(grant.sql(account) for account, grant in grants)))
