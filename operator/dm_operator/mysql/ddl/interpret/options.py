"""A table's options and its partitions."""

from collections.abc import Iterable
from dataclasses import replace

from dm_operator.mysql.ddl.interpret.reading import CHARSET, Reading, unportable
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import TableSchema
from dm_operator.mysql.schema.placement import without_placement
from dm_operator.mysql.tokens import Cursor, Token, literal, scan, text_of

# The others tune a storage engine that the target may not have.
_KEPT = ["ROW_FORMAT", "KEY_BLOCK_SIZE", "COMPRESSION", "ENCRYPTION", "STATS_PERSISTENT"]
_KEPT += ["STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES"]
_SEQUENCE = "the state of a sequence, and MySQL has no sequences. Use AUTO_INCREMENT instead"
_VERSIONED = "system versioning, which MySQL lacks. DROP SYSTEM VERSIONING deletes its history"
_UNSET = ("DEFAULT", "0", "'N'", "''", "PAGE", "FIXED")


def with_options(schema: TableSchema, sql: str, reading: Reading) -> TableSchema:
    """It takes what follows the definitions in CREATE TABLE, or a clause of ALTER TABLE."""
    cursor = Cursor(without_placement(scan(sql, sql_mode=reading.sql_mode)))
    given, options = dict[str, str](), dict(schema.options)
    while not cursor.done and not cursor.at("PARTITION BY"):
        if cursor.at("WITH SYSTEM", "SEQUENCE"):
            raise unportable(_SEQUENCE if cursor.at("SEQUENCE") else _VERSIONED)
        cursor.take("DEFAULT", "CONVERT TO")
        name = "CHARSET" if cursor.take(*CHARSET) else cursor.name().upper()
        cursor.take("=")
        given[name] = reading.string(cursor) if name == "COMMENT" else text_of(cursor.unit())
        cursor.take(",")
    plain = {name: value.strip("`'\"") for name, value in given.items()}
    if "ENCRYPTED" in plain:  # MariaDB's word. Its rows must not arrive in the clear.
        plain["ENCRYPTION"] = "Y" if plain["ENCRYPTED"].upper() == "YES" else "N"
    for name in (name for name in _KEPT if name in plain):
        quoted = name in ("COMPRESSION", "ENCRYPTION")
        options[name] = literal(plain[name].upper()) if quoted else plain[name].upper()
    engine, collation = plain.get("ENGINE", schema.engine), _collation(plain, reading)
    collation = collation or schema.collation
    return replace(
        schema,
        engine="InnoDB" if engine.lower() in ("innodb", "innobase") else engine,
        charset=collation.partition("_")[0],
        collation=collation,
        comment=given.get("COMMENT", schema.comment),
        options=tuple((name, value) for name, value in options.items() if value not in _UNSET),
        partitioning=_layout(cursor.until(), reading) or schema.partitioning,
    )


def _collation(given: dict[str, str], reading: Reading) -> str | None:
    charset, collation = given.get("CHARSET"), given.get("COLLATE")
    collation = None if (collation or "").upper() == "DEFAULT" else collation
    if (charset or "").upper() == "DEFAULT":
        return reading.collation(None, collation) if collation else reading.database_collation
    return reading.collation(charset, collation) if charset or collation else None


def repartitioned(before: str, sql: str, reading: Reading) -> str:
    """The partitioning clause after one of ALTER TABLE's statements on partitions."""
    cursor = Cursor(scan(_layout(without_placement(reading.cursor(sql).until()), reading)))
    if cursor.at("PARTITION BY", "REMOVE"):
        return text_of(cursor.until()) if cursor.at("PARTITION BY") else ""
    verb, old = cursor.next().key, Cursor(scan(before))
    cursor.expect("PARTITION")
    cursor.take("NO_WRITE_TO_BINLOG", "LOCAL")
    head = text_of(old.until("( PARTITION", "PARTITIONS"))
    if verb == "TRUNCATE":
        return before
    if verb == "COALESCE" or cursor.take("PARTITIONS"):
        count = int(old.next().text) if old.take("PARTITIONS") else 1
        if not old.done:
            raise unportable("named partitions, whose number has changed")
        change = int(cursor.next().text)
        return f"{head} PARTITIONS {count + (-change if verb == 'COALESCE' else change)}"
    listed = _partitions(old)
    names = {token.name.lower() for token in cursor.until("INTO", "(") if token.name}
    cursor.take("INTO")
    at = next((n for n, name in enumerate(listed) if name in names), len(listed))
    kept = [text for name, text in listed.items() if name not in names]
    kept[at:at] = [] if cursor.done else _partitions(cursor).values()
    return f"{head} ({', '.join(kept)})"


def _layout(tokens: Iterable[Token], reading: Reading) -> str:
    found = list(scan(reading.expression(tokens)))
    for at, (opens, word, name) in enumerate(zip(found, found[1:], found[2:], strict=False), 2):
        if opens.key in ("(", ",") and word.key in ("PARTITION", "SUBPARTITION"):
            found[at] = name._replace(text=quote(name.name or ""))  # MySQL 8 reserves more words
    return text_of(found)


def _partitions(cursor: Cursor) -> dict[str, str]:
    return {(item.peek(1).name or "").lower(): text_of(item.until()) for item in cursor.items()}
