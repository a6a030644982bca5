"""What a rule's `where` and `columns` come to for one source table."""

import re
from collections import Counter
from typing import Self

from dm_operator.api.model import Model
from dm_operator.api.rules import AddedColumn, Columns, TableRule
from dm_operator.api.where import condition
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_NAMES = ("source", "schema", "table")


class Shape(Model):
    """The names of source columns are in lower case, and each added column has its final value."""

    where: str | None = None
    exclude: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    add: tuple[AddedColumn, ...] = ()

    @classmethod
    def of(cls, rule: TableRule, source: str, name: TableName) -> Self | None:
        columns, names = rule.columns or Columns(), dict(zip(_NAMES, (source, *name), strict=True))
        shape = cls(
            where=rule.where and condition(rule.where).sql,
            exclude=tuple(sorted({column.lower() for column in columns.exclude})),
            rename=tuple(sorted((old.lower(), new) for old, new in columns.rename.items())),
            add=tuple(_final(its, names) for its in columns.add),
        )
        return None if shape == cls() else shape

    def name_of(self, column: str) -> str | None:
        """In the target; None if it is excluded."""
        lower = column.lower()
        return None if lower in self.exclude else dict(self.rename).get(lower, column)

    def uses(self, column: str) -> bool:
        """Whether the condition may."""
        return self.where is not None and column.lower() in condition(self.where).words

    @property
    def changes_columns(self) -> bool:
        return bool(self.exclude or self.rename or self.add)


def _final(column: AddedColumn, names: dict[str, str]) -> AddedColumn:
    """A number is spelled as the target has it, since 01 and 1 do not tell two shards apart."""
    value = _PLACEHOLDER.sub(lambda found: names[found[1]], column.value)
    if "int" in column.type.lower() and re.fullmatch(r"-?[0-9]{1,20}", value):
        value = str(int(value))
    return column.model_copy(update={"value": value})


def check_rule(rule: TableRule, field: str) -> None:
    try:
        if rule.where:
            condition(rule.where)
    except ValueError as why:
        raise Problem("InvalidSpec", f"{field}.where cannot be used, because {why}.") from None
    columns = rule.columns or Columns()
    old = [*{*map(str.lower, columns.exclude)}, *map(str.lower, columns.rename)]
    new = [name.lower() for name in (*columns.rename.values(), *(its.name for its in columns.add))]
    for names in (old, new):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise Problem("InvalidSpec", f"{field}.columns has {twice[0]} twice. Keep one.")
    for its in columns.add:
        if unknown := set(_PLACEHOLDER.findall(its.value)).difference(_NAMES):
            raise Problem(
                "InvalidSpec",
                f"{field}.columns.add has {{{min(unknown)}}} in a value. Only {{source}}, "
                "{schema} and {table} are replaced.",
            )
