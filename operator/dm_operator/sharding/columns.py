"""How two definitions of a column relate, and what a new column puts in the rows already there."""

from dataclasses import replace

from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.schema import BINARY_TYPES, INTEGER_BITS, TEXT_TYPES, Column
from dm_operator.mysql.tokens import Kind, scan
from dm_operator.sharding.aspects import type_of

_FAMILIES = (INTEGER_BITS, TEXT_TYPES, BINARY_TYPES)
_FRACTIONAL = ("datetime", "timestamp", "time")
_CONSTANT_WORDS = frozenset({"JSON_ARRAY", "JSON_OBJECT", "POINT", "NULL", "TRUE", "FALSE", "B"})
# MySQL's own choice for a NOT NULL column with no default, where a literal can say it.
_IMPLICIT = dict.fromkeys(INTEGER_BITS, "'0'") | dict.fromkeys(("char", "varchar"), "''")


def covers(wide: Column, narrow: Column) -> bool:
    return holds(type_of(wide), type_of(narrow))


def comparable(one: Column, other: Column) -> bool:
    """Whether they differ only in room, so that shards may have either for a while."""
    if one.type in ("decimal", "float", "double") and one.args != other.args:
        return False
    same_family = one.type == other.type or any(
        one.type in f and other.type in f for f in _FAMILIES
    )
    alike = all(getattr(one, a) == getattr(other, a) for a in ("unsigned", "collation", "stored"))
    return same_family and alike and (covers(one, other) or covers(other, one))


def keeps_values(old: Column, new: Column) -> bool:
    """Whether a strict ALTER from `old` to `new` either fails or leaves every value as it was."""
    if not comparable(old, new):
        return False
    return covers(new, old) or new.type not in (*_FRACTIONAL, "char", "binary")


def absorbs(target: Column, old: Column, new: Column) -> bool:
    """Whether other shards have already made the target wide enough for this widening."""
    return type_of(target) != type_of(old) and covers(new, old) and covers(target, new)


def converts_alike(target: Column, old: Column, new: Column) -> bool:
    """Whether converting the target's column gives what converting the shard's gave."""
    if "timestamp" in (old.type, new.type) and old.type != new.type:
        return False  # depends on the time zone of the source's session
    if type_of(target) == type_of(old) or covers(new, old):
        return True
    prints_alike = not (old.type in _FRACTIONAL or old.zerofill or target.zerofill)
    return comparable(target, old) and (prints_alike or new.type == old.type)


def repeatable(column: Column) -> bool:
    """Whether adding it fills old rows with the same value wherever and whenever that is done."""
    default = column.default or ""
    if column.auto_increment or default.upper().startswith("CURRENT_"):
        return False
    return not default.startswith("(") or all(
        token.kind is not Kind.NAME
        and (
            token.kind is not Kind.WORD
            or token.key in _CONSTANT_WORDS
            or token.text[0] in "_0123456789"
        )
        for token in scan(default)
    )


def omittable(column: Column) -> bool:
    return bool(column.nullable or column.default or column.generated or column.auto_increment)


def fill(column: Column) -> str:
    """What the rows that never had the column get, as SQL."""
    if column.default or column.nullable:
        return column.default or "NULL"
    return _IMPLICIT.get(column.type, f"an empty {column.type}")


def while_partial(column: Column) -> Column:
    """For a column that some shards lack: their rows must get one value, and keep it."""
    if not repeatable(column) or column.generated:
        column = replace(column, default=None, auto_increment=False, nullable=True)
    if not omittable(column):
        default = _IMPLICIT.get(column.type)
        column = replace(column, default=default, nullable=default is None)
    return replace(column, on_update=None)
