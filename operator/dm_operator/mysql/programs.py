"""A view's, routine's, trigger's or event's definition: read from one server, made on another."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from dm_operator.mysql.accounts import Account
from dm_operator.mysql.codecs import codec
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import SETTINGS
from dm_operator.mysql.names import TableName, modern_collation, quote
from dm_operator.mysql.objects import Kind, Named
from dm_operator.mysql.parameters import declares_text, with_collations
from dm_operator.mysql.tokens import ANSI_QUOTES, NO_BACKSLASH_ESCAPES, Cursor, Token, located
from dm_operator.problem import Problem

_MODE_BITS = {"ANSI_QUOTES": ANSI_QUOTES, "NO_BACKSLASH_ESCAPES": NO_BACKSLASH_ESCAPES}
_STATUS = ("ENABLE", "DISABLE")
_GONE = (1146, 1305, 1360, 1539)
_DEFINERS = (
    "SELECT routine_type, routine_schema, routine_name, definer, NULL, 0 "
    "FROM information_schema.routines",
    "SELECT 'VIEW', table_schema, table_name, definer, NULL, 0 FROM information_schema.views",
    "SELECT 'TRIGGER', trigger_schema, trigger_name, definer, event_object_table, action_order "
    "FROM information_schema.triggers",
    "SELECT 'EVENT', event_schema, event_name, definer, NULL, 0 FROM information_schema.events",
)


class Program(BaseModel):
    """In its statement, `middle` comes after the name, and `body` last."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    kind: Kind
    name: TableName
    definer: Account
    options: str = ""
    """A view's ALGORITHM and SQL SECURITY, with {} where the definer goes."""
    middle: str = ""
    """A trigger's time and event, or an event's schedule."""
    body: bytes
    """In `charset`, which may not be able to decode all of it."""
    table: str = ""
    order: int = 0
    enabled: bool = False
    sql_mode: str = ""
    time_zone: str = "+00:00"
    charset: str
    collation: str
    database_collation: str | None = None
    """Its schema's when it was created, if it may have a parameter or a variable which took
    that."""

    @property
    def named(self) -> Named:
        return Named(self.kind, self.name)

    @property
    def text(self) -> str:
        return self.body.decode(codec(self.charset), "surrogateescape")

    def tokens(self) -> list[tuple[int, Token]]:
        return _tokens(self.text, self.sql_mode)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def with_text(self, text: str) -> Self:
        return self.but(body=text.encode(codec(self.charset), "surrogateescape"))

    def create(self, server: Connection) -> None:
        """An event is created disabled, and a view replaces any of its name."""
        definer = f"DEFINER={self.definer.sql}"
        head = f"OR REPLACE {self.options.format(definer)}" if self.options else definer
        table = TableName(self.name.schema, self.table)
        rest = {Kind.TRIGGER: f" ON {table.sql} FOR EACH ROW ", Kind.EVENT: " DISABLE "}
        middle = f" {self.middle}{rest[self.kind]}" if self.kind in rest else ""
        self._run(server, f"CREATE {head} {self.kind} {quote(self.name.table)}{middle}", self.body)

    def drop(self, server: Connection) -> None:
        server.execute(f"DROP {self.kind} IF EXISTS {self.name.sql}")

    def set_enabled(self, server: Connection, enabled: bool) -> None:
        """Without the definer, ALTER EVENT would make us that."""
        status = _STATUS[not enabled]
        self._run(server, f"ALTER DEFINER={self.definer.sql} EVENT {self.name.sql} {status}")

    def _run(self, server: Connection, head: str, body: bytes = b"") -> None:
        server.execute(f"USE {quote(self.name.schema)}")
        mode = server.dialect.sql_mode(self.sql_mode)
        settings = "character_set_client = %s, collation_connection = %s, sql_mode = %s"
        try:
            server.execute(
                f"SET {settings}, time_zone = %s",
                [self.charset, self.collation, mode, self.time_zone],
            )
            server.execute(head.encode(codec(self.charset), "replace") + body)
        finally:
            server.configure({"names": "utf8mb4", "time_zone": "'+00:00'", **SETTINGS})
            server.execute("USE information_schema")  # or views would be shown without their schema


def read_programs(
    server: Connection, wanted: Callable[[Named, str | None], object]
) -> dict[Named, Program]:
    """`wanted` is also given a trigger's table."""
    listed = [
        (Named(Kind(kind), TableName(schema, name)), definer, table, order)
        for query in _DEFINERS
        for kind, schema, name, definer, table, order in server.rows(query)
        if kind in Kind.__members__
    ]
    found = {}
    server.execute("SET character_set_results = binary")
    try:
        for named, definer, table, order in listed:
            if wanted(named, table) and (shown := _shown(server, named)):
                account = Account(*definer.rpartition("@")[::2])
                program = _parsed(named, account, shown, _parameter_collations(server, named))
                found[named] = program.but(table=table or "", order=order)
    finally:
        server.execute("SET character_set_results = utf8mb4")
    return found


def _parameter_collations(server: Connection, named: Named) -> dict[int, str]:
    if named.kind not in (Kind.FUNCTION, Kind.PROCEDURE):
        return {}
    rows = server.rows(
        "SELECT ordinal_position, collation_name FROM information_schema.parameters "
        "WHERE routine_type = %s AND specific_schema = %s AND specific_name = %s",
        [named.kind.value, *named.name],
    )
    return {int(position): _modern(name) for position, name in rows if name}


def _shown(server: Connection, named: Named) -> dict[str, Any] | None:
    try:
        return server.named_rows(f"SHOW CREATE {named.kind} {named.name.sql}")[0]
    except SqlError as error:
        if error.code not in _GONE:
            raise
    return None


def _parsed(
    named: Named, definer: Account, shown: dict[str, Any], collations: Mapping[int, str]
) -> Program:
    sql = shown.get(f"Create {named.kind.title()}") or shown.get("SQL Original Statement")
    if sql is None:
        message = f"the server hides the body of the {named}. Grant SELECT ON *.* there."
        raise Problem("MissingPrivileges", message)
    said = {key: shown[key].decode() for key in ("sql_mode", "time_zone") if key in shown}
    charset = shown["character_set_client"].decode()
    text = sql.decode(codec(charset), "surrogateescape")
    places, tokens = zip(*_tokens(text, said.get("sql_mode", "")), strict=True)
    cursor = Cursor(tokens)
    head = [token.key for token in cursor.until(named.kind)]
    cursor.next()
    cursor.take("IF NOT EXISTS")
    cursor.qualified_name()
    start, parts = cursor.position, dict[str, Any]()
    if named.kind is Kind.VIEW:
        parts["options"] = f"ALGORITHM={head[3]} {{}} SQL SECURITY {head[-1]}"
    elif named.kind is Kind.TRIGGER:
        parts["middle"] = f"{cursor.next().key} {cursor.next().key}"
        cursor.until("FOR EACH ROW")
        cursor.take("FOR EACH ROW")
        if cursor.take("FOLLOWS", "PRECEDES"):
            cursor.next()
    elif named.kind is Kind.EVENT:
        cursor.until(*_STATUS)
        parts["middle"] = text[places[start] : places[cursor.position]].strip()
        parts["enabled"] = cursor.next().key == "ENABLE"
        cursor.take("ON SLAVE", "ON REPLICA")
    program = Program(
        kind=named.kind,
        name=named.name,
        definer=definer,
        body=b"",
        charset="utf8mb3" if charset == "utf8" else charset,
        collation=_modern(shown["collation_connection"]),
        **said,
        **parts,
    )
    body = text[places[cursor.position] :]
    default = _modern(shown.get("Database Collation", b""))
    if named.kind is not Kind.VIEW and declares_text(tokens[cursor.position :]):
        program = program.but(database_collation=default)
    if collations:
        body = with_collations(body, _tokens(body, program.sql_mode), collations, default)
    return program.with_text(body)


def _modern(collation: bytes) -> str:
    return modern_collation(collation.decode())


def _tokens(text: str, sql_mode: str) -> list[tuple[int, Token]]:
    bits = sum(_MODE_BITS.get(mode, 0) for mode in sql_mode.split(","))
    return list(located(text, sql_mode=bits))
