"""Rewriting the names in a view, routine, trigger or event, as a task's routes rename them.
Pure."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.objects import Kind, Named
from dm_operator.mysql.programs import Program
from dm_operator.mysql.tokens import END, Token
from dm_operator.mysql.tokens import Kind as TokenKind
from dm_operator.problem import Problem

_BEFORE_A_TABLE = {"FROM", "JOIN", "STRAIGHT_JOIN", "INTO", "UPDATE", "TABLE", "INSERT", "REPLACE"}
_BEFORE_A_TABLE |= {"TRUNCATE", "IGNORE"}
_FROM_A_VALUE = {"EXTRACT", "TRIM", "SUBSTRING", "SUBSTR"}
_AFTER_THE_TABLES = {"WHERE", "GROUP", "ORDER", "WINDOW", "LIMIT", "SET", "INTO", "SELECT", ";"}


@dataclass(frozen=True, kw_only=True)
class Names:
    """What one server's names become on another."""

    moves: Mapping[TableName, TableName | None]
    """Of tables and views. None is for a table that the other server lacks."""
    schema: Callable[[str], str | None]
    reshaped: Collection[TableName] = ()
    """Tables whose columns the task changes."""
    routines: Mapping[TableName, TableName] = field(default_factory=dict)
    """By their names in lower case. One may have the name of a table."""

    def routine(self, name: TableName) -> TableName | None:
        return self.routines.get(name._replace(table=name.table.lower()))


def translated(program: Program, name: TableName, names: Names) -> Program:
    """As the object `name` on the other server. Raises `Problem` if that could be wrong."""
    text, parts, done = program.text, list[str](), 0
    try:
        for start, end, new in _replacements(program, name.schema, names):
            parts += [text[done:start], new]
            done = end
        on = program.table and _moved(TableName(program.name.schema, program.table), names).table
        return program.with_text("".join([*parts, text[done:]])).but(name=name, table=on)
    except (_Untranslatable, UnicodeEncodeError) as why:
        raise cannot_bring(program.named, str(why)) from None


def cannot_bring(named: Named, why: str) -> Problem:
    return Problem(
        "ObjectRefused",
        f"the {named} cannot be brought over, because {why}. Correct that, or leave it behind by "
        "adding its name to the task's spec.exclude.",
    )


class _Untranslatable(Exception):
    pass


def _moved(name: TableName, names: Names) -> TableName:
    if (new := names.moves[name]) is None:
        raise _Untranslatable(f"it uses {name}, which the task does not copy")
    if name in names.reshaped:
        raise _Untranslatable(f"it uses {name}, whose columns the task changes")
    return new


def _replacements(program: Program, home: str, names: Names) -> Iterator[tuple[int, int, str]]:
    located = program.tokens()
    tokens = [*(token for _, token in located), END, END]
    own = program.name.schema
    alone = {t.name for at, t in enumerate(tokens[:-1]) if tokens[at + 1].key != "."}
    functions: list[str] = []
    if any(token.key == "PREPARE" for token in tokens):
        _check_strings(tokens, own, home, names)
    _check_lists(tokens, own, names)
    for at, (start, token) in enumerate(located):
        before, after = tokens[at - 1], tokens[at + 1]
        if token.key in ("(", ")"):
            functions = [*functions, before.key] if token.key == "(" else functions[:-1]
        if token.name is None or before.key in (".", "@"):
            continue
        second = tokens[at + 2].name if after.key == "." else None
        full, local = TableName(token.name, second or ""), TableName(own, token.name)
        last = at + 2 if second else at
        end = located[last][0] + len(tokens[last].text)
        is_table = (
            before.key in _BEFORE_A_TABLE
            and tokens[at - 2].key != "KEY"
            and not _FROM_A_VALUE.intersection(functions[-1:])
        )
        is_call = before.key == "CALL" or (tokens[last + 1].key == "(" and not is_table)
        if is_call and (routine := names.routine(full if second else local)):
            if routine.schema != (full.schema if second else home):
                yield start, end, routine.sql
        elif second and full in names.moves:
            if (new := _moved(full, names)) != full:
                yield start, end, new.sql
        elif local in names.moves and program.kind is not Kind.VIEW:  # a view's names are whole
            if renamed := _local(local, home, names, is_table=is_table, qualifies=bool(second)):
                yield start, start + len(token.text), renamed
        elif second and token.name not in alone and (schema := names.schema(token.name)):
            yield (
                start,
                start + len(token.text),
                token.text if schema == token.name else quote(schema),
            )


def _check_lists(tokens: Sequence[Token], own: str, names: Names) -> None:
    """The tables after a comma must be there too."""
    listing = [False]
    for at, token in enumerate(tokens):
        if token.key in ("(", ")"):
            listing = [*listing, False] if token.key == "(" else listing[:-1] or [False]
        elif token.key in ("FROM", "UPDATE"):
            listing[-1] = tokens[at - 1].key != "KEY"
        elif token.key in _AFTER_THE_TABLES:
            listing[-1] = False
        elif token.key == "," and listing[-1] and tokens[at + 2].key not in (".", "("):
            name = TableName(own, tokens[at + 1].name or "")
            if name in names.moves:
                _moved(name, names)


def _local(name: TableName, home: str, names: Names, *, is_table: bool, qualifies: bool) -> str:
    """For a name without its schema, which may also be a column's. "" if it can stay."""
    if not is_table and (names.moves[name] is None or name in names.reshaped):
        return ""
    new = _moved(name, names)
    if new == TableName(home, name.table):
        return ""
    if not (is_table or qualifies):
        raise _Untranslatable(
            f"{quote(name.table)} in it may or may not mean the table, which becomes {new}. If "
            f"it does, write it as {name}"
        )
    return new.sql


def _check_strings(tokens: Sequence[Token], own: str, home: str, names: Names) -> None:
    strings = " ".join(token.text for token in tokens if token.kind is TokenKind.STRING)
    words = set(re.findall(r"[\w$]+", strings))
    routines = ((old._replace(table=new.table), new) for old, new in names.routines.items())
    for old, new in (*names.moves.items(), *routines):
        stays = new == TableName(home if old.schema == own else old.schema, old.table)
        schema_moves = new is not None and new.schema != old.schema
        if (old.table in words and new and not stays) or (old.schema in words and schema_moves):
            raise _Untranslatable(f"it builds SQL from strings that may name {old}, which moves")
