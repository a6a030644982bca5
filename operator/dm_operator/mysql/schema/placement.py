"""Where a table's files live, which only makes sense on the server that chose it."""

from collections.abc import Iterable

from dm_operator.mysql.tokens import Cursor, Token

_PLACEMENT = ("DATA DIRECTORY", "INDEX DIRECTORY", "TABLESPACE", "AUTOEXTEND_SIZE")


def without_placement(options: Iterable[Token]) -> list[Token]:
    """Filter table options, or a partitioning clause. A name may spell an option's keyword."""
    cursor = Cursor(options)
    kept = _filtered(Cursor(cursor.until("PARTITION")), commas=True)
    # From here on, options stand only in the definitions of partitions.
    while not cursor.done:
        kept += _definitions(cursor) if cursor.at("( PARTITION") else cursor.unit()
    return kept


def _filtered(cursor: Cursor, *, commas: bool) -> list[Token]:
    """With `commas`, those separate the options, rather than the partitions that have them."""
    kept: list[Token] = []
    while not cursor.done:
        if cursor.take(*_PLACEMENT):
            cursor.take("=")
            cursor.next()
        elif not cursor.take("STORAGE DISK", "STORAGE MEMORY"):
            if cursor.at("PARTITION", "SUBPARTITION", "="):
                kept.append(cursor.next())
            kept += _definitions(cursor) if cursor.at("( SUBPARTITION") else cursor.unit()
            continue
        if commas:
            cursor.take(",")
    return kept[:-1] if kept and kept[-1].key == "," else kept


def _definitions(cursor: Cursor) -> list[Token]:
    opening, *inside, closing = cursor.unit()
    return [opening, *_filtered(Cursor(inside), commas=False), closing]
