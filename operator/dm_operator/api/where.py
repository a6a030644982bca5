"""A rule's `where`: one deterministic expression over one row's columns."""

from functools import lru_cache
from typing import NamedTuple

from dm_operator.mysql.tokens import END, Kind, Token, scan, text_of
from dm_operator.problem import Problem

_OPERATORS = "AND OR XOR NOT IN IS BETWEEN LIKE REGEXP RLIKE DIV MOD CASE WHEN THEN ELSE ROW OF "
_TYPES = "BINARY CHAR DECIMAL DATETIME FLOAT DOUBLE INTERVAL FROM FOR "
_FUNCTIONS = (
    "ABS ADDDATE ADDTIME ASCII BIN BIN_TO_UUID BIT_COUNT BIT_LENGTH CAST CEIL CEILING CHAR_LENGTH "
    "CHARACTER_LENGTH COALESCE CONCAT CONCAT_WS CONV CONVERT CONVERT_TZ CRC32 DATE DATE_ADD "
    "DATE_SUB DATEDIFF DAY DAYOFMONTH DAYOFWEEK DAYOFYEAR ELT EXP EXTRACT FIELD FIND_IN_SET FLOOR "
    "FROM_DAYS FROM_UNIXTIME GREATEST HEX HOUR IF IFNULL INET_ATON INET6_ATON INSTR ISNULL "
    "JSON_ARRAY JSON_CONTAINS JSON_CONTAINS_PATH JSON_EXTRACT JSON_LENGTH JSON_OBJECT "
    "JSON_OVERLAPS JSON_TYPE JSON_UNQUOTE JSON_VALID JSON_VALUE LAST_DAY LCASE LEAST LEFT LENGTH "
    "LN LOCATE LOG LOG10 LOG2 LOWER LPAD LTRIM MD5 MICROSECOND MID MINUTE MONTH NULLIF "
    "OCTET_LENGTH ORD POSITION POW POWER QUARTER REGEXP_INSTR REGEXP_LIKE REGEXP_SUBSTR REPLACE "
    "REVERSE RIGHT ROUND RPAD RTRIM SECOND SHA1 SHA2 SIGN SQRT STR_TO_DATE STRCMP SUBDATE SUBSTR "
    "SUBSTRING SUBSTRING_INDEX SUBTIME TIME TIME_TO_SEC TIMEDIFF TIMESTAMP TIMESTAMPADD "
    "TIMESTAMPDIFF TO_DAYS TO_SECONDS TRIM TRUNCATE UCASE UNHEX UNIX_TIMESTAMP UPPER UUID_TO_BIN "
    "WEEKDAY WEEKOFYEAR YEAR DATE_FORMAT"
)
_BEFORE_A_PARENTHESIS = {*(_OPERATORS + _TYPES + _FUNCTIONS).split()}
_QUERIES = {"SELECT", "TABLE", "VALUES", "WITH", "UNION", "EXISTS", "INTO", "OVER"}
_NOW = {"CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER", "LOCALTIME"}
_NOW |= {"LOCALTIMESTAMP", "UTC_DATE", "UTC_TIME", "UTC_TIMESTAMP"}


class Condition(NamedTuple):
    sql: str
    """In parentheses, and without comments."""
    words: frozenset[str]
    """In lower case, all that could be a column's name."""


@lru_cache(maxsize=4096)
def condition(text: str) -> Condition:
    """Raises ValueError with the reason."""
    try:
        tokens = list(scan(text))
    except Problem:
        raise ValueError("a quote or a comment in it is never closed") from None
    depth, words, padded = 0, set[str](), [*tokens, END, END]
    for at, token in enumerate(tokens):
        depth += (token.key == "(") - (token.key == ")")
        if depth < 0 or token.key == ";" or (token.key == "," and not depth):
            raise ValueError("it must be one expression")
        if why := _fault(token, padded[at + 1], padded[at + 2]):
            raise ValueError(why)
        words |= {token.name.lower()} if token.name and padded[at + 1].key != "(" else set()
    if depth or not tokens:
        raise ValueError("a parenthesis in it is never closed" if depth else "it is empty")
    return Condition(f"({text_of(tokens)})", frozenset(words))


def _fault(token: Token, then: Token, third: Token) -> str | None:
    if token.key in _QUERIES:
        return "it may not have a subquery, since only a change of the row itself is seen"
    if token.key in ("@", "?", "{", "\\") or (token.kind is Kind.WORD and token.text[0] in "‘’“”"):
        return f"it may not have {token.text} outside a string"
    if token.name and then.key == "." and third.name and not token.text[0].isdigit():
        return f"it must name the column {third.name} without its table"
    calls = token.name is not None and then.key == "("
    timeless = token.key in _BEFORE_A_PARENTHESIS and (token.key, third.key) != (
        "UNIX_TIMESTAMP",
        ")",
    )
    if token.key in _NOW or (calls and not timeless):
        return f"{token.text} is not known to give the same result every time"
    return None
