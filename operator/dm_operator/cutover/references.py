"""Rewriting the names in a view, routine, trigger or event, as a task's routes rename them.
Pure."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.objects import Kind, Named
from dm_operator.mysql.programs import Program
from dm_operator.mysql.tokens import END, Token
from dm_operator.mysql.tokens import Kind as TokenKind
from dm_operator.problem import Problem

_BEFORE_A_TABLE = {"FROM", "JOIN", "STRAIGHT_JOIN", "INTO", "UPDATE", "TABLE", "INSERT", "REPLACE"}
_BEFORE_A_TABLE |= {"TRUNCATE", "IGNORE"}
_FROM_A_VALUE = {"EXTRACT", "TRIM", "SUBSTRING", "SUBSTR"}


@dataclass(frozen=True, kw_only=True)
class Names:
    """What one server's names become on another."""

    moves: Mapping[TableName, TableName | None]
    """Of tables, views and routines. None is for a table that the other server lacks."""
    schema: Callable[[str], str | None]
    reshaped: Collection[TableName] = ()
    """Tables whose columns the task changes."""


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
    for at, (start, token) in enumerate(located):
        before, after = tokens[at - 1], tokens[at + 1]
        if token.key in ("(", ")"):
            functions = [*functions, before.key] if token.key == "(" else functions[:-1]
        if token.name is None or before.key in (".", "@"):
            continue
        second = tokens[at + 2].name if after.key == "." else None
        full, local = TableName(token.name, second or ""), TableName(own, token.name)
        if second and full in names.moves:
            if (new := _moved(full, names)) != full:
                yield start, located[at + 2][0] + len(tokens[at + 2].text), new.sql
        elif local in names.moves and program.kind is not Kind.VIEW:  # a view's names are whole
            is_table = (
                before.key in _BEFORE_A_TABLE
                and tokens[at - 2].key != "KEY"
                and not _FROM_A_VALUE.intersection(functions[-1:])
            )
            if renamed := _local(local, home, names, is_table=is_table, qualifies=bool(second)):
                yield start, start + len(token.text), renamed
        elif second and token.name not in alone and (schema := names.schema(token.name)):
            yield (
                start,
                start + len(token.text),
                token.text if schema == token.name else quote(schema),
            )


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
    for old, new in names.moves.items():
        stays = new == TableName(home if old.schema == own else old.schema, old.table)
        schema_moves = new is not None and new.schema != old.schema
        if (old.table in words and new and not stays) or (old.schema in words and schema_moves):
            raise _Untranslatable(f"it builds SQL from strings that may name {old}, which moves")
