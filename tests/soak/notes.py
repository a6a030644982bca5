"""The table that the task shapes, and that is large enough for its load to be hit by faults.

Its four shards have the same ids. The sources never change a row whose id ends in 0, so only a
load brings such a row, and only a repair mends it.
"""

SHARDS = ["notes_0", "notes_1"]
ROWS = 3000
WHERE = "score % 3 <> 0"
SHAPE = {
    "where": WHERE,
    "columns": {
        "exclude": ["secret"],
        "rename": {"body": "remark"},
        "add": [
            {"name": "origin", "type": "VARCHAR(32)", "value": "{source}.{table}", "inKey": True}
        ],
    },
}
STILL = f"id < {ROWS} AND id % 10 = 0"
STILL_ROWS = ROWS // 10  # of each shard
# The source of the rows that only the target has.
STRAY = "stray"

_COLUMNS = "(source, id, score, secret, body)"
_BULK = 10**5


def create(session, source):
    for shard in SHARDS:
        session.execute(
            f"CREATE TABLE {shard} (source VARCHAR(8), id INT PRIMARY KEY, score INT DEFAULT 1, "
            "secret VARCHAR(20), body VARCHAR(1000))"
        )
        rows = (f"('{source}', {n}, {n % 10 + 1}, 'hush', '{shard} {n}')" for n in range(ROWS))
        session.execute(f"INSERT INTO {shard} {_COLUMNS} VALUES {','.join(rows)}")


def shaped(columns, source, shard):
    """What `SHAPE` means, in plain SQL: an expression for each of the target's columns."""
    kept = {column: column[0] for column in columns if column[0] not in ("secret", "body")}
    return kept | {
        ("remark", "varchar(1000)"): "body",
        ("origin", "varchar(32)"): f"'{source}.{shard}'",
    }


def change(dice, source):
    """A statement that may move a row into or out of the condition, or into another range."""
    shard, score = dice.choice(SHARDS), dice.choice(["NULL", *range(6)])
    one, other = (dice.randrange(STILL_ROWS) * 10 + dice.randint(1, 9) for _ in range(2))
    return dice.choice(
        [
            f"UPDATE {shard} SET score = {score}, body = '{dice.random()}' WHERE id = {one}",
            f"UPDATE {shard} SET secret = '{other}' WHERE id = {one}",
            f"UPDATE IGNORE {shard} SET id = {other} WHERE id = {one}",
            f"DELETE FROM {shard} WHERE id = {one}",
            f"REPLACE INTO {shard} {_COLUMNS} VALUES ('{source}', {one}, {score}, 'hush', 'new')",
        ]
    )


def bulk(source):
    """Statements that add more than fits in the target's pages, and that take it away again."""
    rows = ",".join(f"('{source}', {_BULK + n}, 1, '', REPEAT('x', 1000))" for n in range(100))
    return (
        f"REPLACE INTO {SHARDS[0]} {_COLUMNS} VALUES {rows}",
        f"DELETE FROM {SHARDS[0]} WHERE id BETWEEN {_BULK} AND {2 * _BULK}",
    )


def damage(dice):
    """Statements for the target, which leave rows changed, missing and extra."""
    changed, missing = (
        ", ".join(str(10 * n) for n in dice.sample(range(STILL_ROWS), 3)) for _ in range(2)
    )
    return [
        f"UPDATE notes SET remark = 'damaged' WHERE id IN ({changed})",
        f"DELETE FROM notes WHERE id IN ({missing})",
        "REPLACE INTO notes (source, id, remark, origin) "
        f"VALUES ('{STRAY}', {-dice.randint(1, 99)}, 'damaged', 'one.{dice.choice(SHARDS)}')",
    ]
