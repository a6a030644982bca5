"""Where a table's files live, which only makes sense on the server that chose it."""

from collections.abc import Iterable

from dm_operator.mysql.ddl.tokens import Cursor, Token

_PLACEMENT = ("DATA DIRECTORY", "INDEX DIRECTORY", "TABLESPACE", "ENCRYPTION", "AUTOEXTEND_SIZE")


def without_placement(options: Iterable[Token]) -> list[Token]:
    """Filter table options, or a partitioning clause."""
    cursor, depth = Cursor(options), 0
    kept: list[Token] = []
    while not cursor.done:
        if cursor.take(*_PLACEMENT):
            cursor.take("=")
            cursor.next()
            if depth == 0:
                cursor.take(",")
        elif cursor.take("STORAGE DISK", "STORAGE MEMORY"):
            continue
        else:
            token = cursor.next()
            kept.append(token)
            depth += (token.key == "(") - (token.key == ")")
            # What follows these is a name or an expression, whatever it spells.
            named = token.key in ("PARTITION", "SUBPARTITION") and depth > 0
            if named or (token.key in ("HASH", "KEY", "RANGE", "LIST", "COLUMNS") and depth == 0):
                kept += cursor.unit()
    return kept[:-1] if kept and kept[-1].key == "," else kept
