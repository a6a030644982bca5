"""Seeded random tables of every column type, and statements that fill and change them.

Values are spelled in hex and by CAST, with none of the product's code. Run `SESSION` first.

    table = RandomTable(random.Random(seed), TableName("db", "t"))
    for statement in [SESSION, table.create_sql, *table.workload(30)]:
        conn.execute(statement)
"""

import math
import os
import struct

from dm_operator.mysql.names import quote
from tests.servers import tidb

# Set SEEDS=200 for a longer search.
SEEDS = range(int(os.environ.get("SEEDS", "2")))
SESSION = "SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', time_zone = '-03:30'"

_ASCII = "aAbz09 %_'\"\\\0\n\t\x1a"
_ALPHABETS = {
    "ascii": _ASCII,
    "latin1": _ASCII + "éÿÃ©€",
    "cp1251": _ASCII + "жЯ",
    "gbk": _ASCII + "中文昞",
    "sjis": "ab '表ソ能",
    "big5": "ab '功許",
    "gb18030": _ASCII + "中😀",
    "utf8mb3": _ASCII + "é中",
    "utf8mb4": _ASCII + "é中😀ß",
    "ucs2": _ASCII + "é尧",
    "utf16": _ASCII + "尧😀",
    "utf16le": _ASCII + "尧😀",
    "utf32": _ASCII + "尧😀",
}
_CHARSETS = [name for name in _ALPHABETS if not tidb.CHOICE or name in tidb.TIDB.target.charsets]
_NAMES = ("c{}", "c {}", "c`{}", "é'{}", "c.{}%s", "c\\{}")


def _between(rng, low, high):
    return rng.choice([low, high, max(low, 0), rng.randint(low, high), rng.randint(low, high)])


def _digits(rng, count):
    return "".join(rng.choices(rng.choice(["0123456789", "09", "0", "9"]), k=count))


def _text(rng, most, charset="utf8mb4"):
    text = "".join(rng.choices(_ALPHABETS[charset], k=_between(rng, 0, most)))
    return f"_utf8mb4 x'{text.encode().hex()}'"


def _binary(rng, most):
    size = _between(rng, 0, most)
    data = rng.choice([rng.randbytes(size), bytes(rng.choices(b"\0 '\\\xff", k=size))])
    return f"_binary x'{data.hex()}'"


def _real(rng, code="d"):
    (value,) = struct.unpack(code, rng.randbytes(struct.calcsize(code)))
    value = value if math.isfinite(value) else -0.0
    plain = round(rng.uniform(-1, 1) * 10 ** rng.randint(-6, 16), rng.randint(0, 14))
    return f"{rng.choice([value, plain, plain, rng.random(), 0.0, -0.0]):.17e}"


def _fixed(rng, precision, scale, signs=("", "-")):
    return f"{rng.choice(signs)}0{_digits(rng, precision - scale)}.{_digits(rng, scale)}"


def _day(rng):
    return f"{_between(rng, 0, 9999):04}-{rng.randint(0, 12):02}-{rng.randint(0, 31):02}"


def _clock(rng, precision, hours=23):
    fraction = f".{_digits(rng, precision)}" * bool(precision)
    return ":".join(f"{_between(rng, 0, most):02}" for most in (hours, 59, 59)) + fraction


def _duration(rng, precision):
    return f"'{rng.choice(['', '-'])}{_clock(rng, precision, 837)}'"


def document(rng, depth=3):
    """An expression for a JSON value, which may hold any type that JSON can."""
    if depth and rng.random() < 0.6:
        items = [document(rng, depth - 1) for _ in range(rng.randint(0, 4))]
        if rng.random() < 0.5:
            return f"JSON_ARRAY({', '.join(items)})"
        keys = [rng.choice(["'a'", "'b'", _text(rng, 4)]) for _ in items]
        return f"JSON_OBJECT({', '.join(map(', '.join, zip(keys, items, strict=True)))})"
    bits = rng.choice([15, 16, 31, 32, 33, 63])
    leaves = [
        lambda: rng.choice(["TRUE", "FALSE", "'null'"]),
        lambda: str(_between(rng, -(2**bits), 2**bits - 1)),
        lambda: f"CAST({_between(rng, 0, 2 ** (bits + 1) - 1)} AS UNSIGNED)",
        lambda: _real(rng),
        lambda: f"CAST({_fixed(rng, 30, (scale := rng.randint(0, 20)))} AS DECIMAL(30,{scale}))",
        lambda: f"JSON_QUOTE({_text(rng, rng.choice([8, 200]))})",
        lambda: rng.choice(["""'"2024-02-29"'""", """'"base64:type15:YQ=="'""", "'1.5'"]),
        lambda: f"CAST('{_day(rng)}' AS DATE)",
        lambda: f"CAST('{_day(rng)} {_clock(rng, 6)}' AS DATETIME(6))",
        lambda: f"CAST({_duration(rng, 6)} AS TIME(6))",
        lambda: _binary(rng, 100),
    ]
    return f"CAST({rng.choice(leaves)()} AS JSON)"


# Each kind gives a type, and a function that makes a value of it.


def _integer(rng):
    name, bits = rng.choice(
        [("TINYINT", 8), ("SMALLINT", 16), ("MEDIUMINT", 24), ("INT", 32), ("BIGINT", 64)]
    )
    flag = rng.choice(["", "", " UNSIGNED", " ZEROFILL"])
    low = 0 if flag else -(2 ** (bits - 1))
    return name + flag, lambda: str(_between(rng, low, low + 2**bits - 1))


def _decimal(rng):
    precision = _between(rng, 1, 65)
    scale = _between(rng, 0, min(precision, 30))
    flag = rng.choice(["", "", "", " UNSIGNED", " ZEROFILL"])
    signs = [""] if flag else ["", "-"]
    return f"DECIMAL({precision},{scale}){flag}", lambda: _fixed(rng, precision, scale, signs)


def _floating(rng):
    return rng.choice(
        [
            ("FLOAT", lambda: _real(rng, "f")),
            ("DOUBLE", lambda: _real(rng)),
            ("FLOAT(7,3)", lambda: _fixed(rng, 7, 3)),
            ("DOUBLE(14,4)", lambda: _fixed(rng, 14, 4)),
        ]
    )


def _bit(rng):
    bits = _between(rng, 1, 64)
    return f"BIT({bits})", lambda: str(_between(rng, 0, 2**bits - 1))


def _temporal(rng):
    precision = rng.randint(0, 6)

    def stamp():
        moment = f"FROM_UNIXTIME({_between(rng, 1, 2**31 - 1)}.{_digits(rng, precision)}0)"
        return moment if rng.random() < 0.85 else "0"

    return rng.choice(
        [
            ("DATE", lambda: f"'{_day(rng)}'"),
            ("YEAR", lambda: str(rng.choice([0, _between(rng, 1901, 2155)]))),
            (f"TIME({precision})", lambda: _duration(rng, precision)),
            (f"DATETIME({precision})", lambda: f"'{_day(rng)} {_clock(rng, precision)}'"),
            (f"TIMESTAMP({precision})", stamp),
        ]
    )


def _characters(rng):
    charset = rng.choice([*_CHARSETS, "utf8mb4", "utf8mb4"])
    size = rng.choice([1, 5, 63, 64, 86, 255])
    names = [f"CHAR({size})", f"VARCHAR({size})"] * 3
    name = rng.choice([*names, "TEXT", "MEDIUMTEXT", "LONGTEXT"])
    collation = rng.choice(["", "", f" COLLATE {charset}_bin"])
    return f"{name} CHARACTER SET {charset}{collation}", lambda: _text(rng, size, charset)


def _bytes(rng):
    size = rng.choice([1, 4, 255])
    names = [f"BINARY({size})", f"VARBINARY({size})", "VARBINARY(256)"]
    name = rng.choice([*names, *names, "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"])
    return name, lambda: _binary(rng, size)


def _labels(rng):
    name, count = rng.choice(
        [("ENUM", n) for n in (1, 3, 255, 256)] + [("SET", n) for n in (3, 9, 17, 32, 33, 64)]
    )
    labels = ",".join(f"'{count - number}é'" for number in range(count))
    most = count if name == "ENUM" else 2**count - 1
    return f"{name}({labels})", lambda: str(_between(rng, 0, most))


def _json(rng):
    return "JSON", lambda: document(rng)


def _geometry(rng):
    return rng.choice(["POINT", "GEOMETRY"]), lambda: f"POINT({_real(rng)}, {_real(rng)})"


KINDS = (_integer, _decimal, _floating, _bit, _temporal, _temporal, _characters, _characters)
KINDS += (_bytes, _labels, _json, *[_geometry] * (not tidb.CHOICE))


class RandomTable:
    """Has a column `id`, which is the primary key if `keyed`, and otherwise repeats."""

    def __init__(self, rng, name, *, keyed=True, width=None, kinds=KINDS):
        self.name = name
        self._rng, self._keyed = rng, keyed
        self._ids, self._last_id = [], 0
        self._columns = {}
        definitions = ["id INT NOT NULL" + " PRIMARY KEY" * keyed]
        for number in range(width or rng.randint(1, 18)):
            column = quote(rng.choice(_NAMES).format(number))
            kind, value = rng.choice(kinds)(rng)
            nullable = rng.random() < 0.7
            self._columns[column] = (value, nullable)
            hidden = " INVISIBLE" * (rng.random() < 0.1 and not tidb.CHOICE)
            definitions.append(f"{column} {kind} {'NULL' if nullable else 'NOT NULL'}{hidden}")
            if rng.random() < 0.1:
                kept = rng.choice(["VIRTUAL", "STORED"])
                definitions.append(f"g{number} BIGINT AS (id * 2) {kept}")
        if rng.random() < 0.2:
            definitions.append("KEY ((id + 1))")
        self.create_sql = f"CREATE TABLE {name.sql} ({', '.join(definitions)})"

    def _value(self, column):
        value, nullable = self._columns[column]
        return "NULL" if nullable and self._rng.random() < 0.15 else value()

    def _new_id(self):
        self._last_id += 1
        self._ids.append(self._last_id)
        return self._last_id

    def insert(self, count=1):
        rows = [
            f"({self._new_id()}, {', '.join(map(self._value, self._columns))})"
            for _ in range(count)
        ]
        if not self._keyed:
            rows.append(rows[0])
        columns = ", ".join(self._columns)
        return f"INSERT INTO {self.name.sql} (id, {columns}) VALUES {', '.join(rows)}"

    def update(self):
        rng = self._rng
        columns = rng.sample(list(self._columns), rng.randint(1, len(self._columns)))
        changes = [f"{column} = {self._value(column)}" for column in columns]
        chosen = rng.choice(self._ids)
        if rng.random() < 0.2:
            where = f"id = {chosen}"
            self._ids.remove(chosen)
            changes.append(f"id = {self._new_id()}")
        else:
            where = f"id BETWEEN {chosen} AND {chosen + rng.randint(0, 2)}"
        return f"UPDATE {self.name.sql} SET {', '.join(changes)} WHERE {where} LIMIT 3"

    def delete(self):
        chosen = self._ids.pop(self._rng.randrange(len(self._ids)))
        return f"DELETE FROM {self.name.sql} WHERE id = {chosen} LIMIT 1"

    def workload(self, count):
        """Statements that all succeed when run in order. It may be called again for more."""
        for _ in range(count):
            roll = self._rng.random() if self._ids else 0
            if roll < 0.45:
                yield self.insert(self._rng.randint(1, 4))
            else:
                yield self.update() if roll < 0.85 else self.delete()
