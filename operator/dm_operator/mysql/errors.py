"""What may be repeated of a server's error. Status and logs must never hold a row's values.

A server quotes values in many errors, and not always between quotes. So only texts that are known
to hold no more than names are kept whole.
"""

import re

from pymysql.constants import ER

_ONLY_NAMES = frozenset(
    {1005, 1006, 1007, 1008, 1021, 1025, 1030, 1036, 1040, 1044, 1045, 1048, 1049, 1050, 1051}
    | {1052, 1053, 1054, 1059, 1060, 1061, 1063, 1067, 1068, 1069, 1070, 1071, 1072, 1074, 1075}
    | {1089, 1090, 1091, 1094, 1095, 1101, 1102, 1103, 1114, 1115, 1117, 1118, 1129, 1130, 1138}
    | {1142, 1143, 1146, 1152, 1153, 1166, 1167, 1170, 1171, 1176, 1193, 1203, 1205, 1213, 1215}
    | {1226, 1227, 1231, 1235, 1242, 1253, 1263, 1264, 1265, 1267, 1270, 1273, 1286, 1290, 1301}
    | {1317, 1347, 1364, 1370, 1406, 1412, 1419, 1425, 1426, 1427, 1435, 1449, 1451, 1452, 1503}
    | {1505, 1507, 1517, 1524, 1553, 1822, 1824, 1826, 1828, 1829, 1830, 1832, 1833, 1836, 1845}
    | {1846, 3024, 3102, 3105, 3106, 3107, 3108, 3118, 3159, 3730, 3750, 3780, 3819, 3821, 3822}
    | {1133, 1141, 1304, 1305, 1356, 1359, 1396, 1410, 1418, 1537, 3523, 4006}
    | {3664, 3837, 3855, 3940, 3959, 4031}
)
_CLIENT_ERRORS = range(2000, 3000)
# The text is a trigger's or a storage engine's own, and can be anything.
_FREE_TEXT = frozenset({1105, 1642, 1643, 1644})
_PLAIN_WORDS = re.compile(r"[-A-Za-z_ ,.;:()/]*")
_SUBJECT = re.compile(r" for (?:key|column|functional index) '[^']{1,200}'(?= at row \d+$|$)")
_NO_ROWS = re.compile(
    rb"(?:/\*[^*]*\*/|\s)*"
    rb"(?:SHOW|SET|USE|CREATE(?! USER)|DROP|RENAME|TRUNCATE|KILL|LOCK|GRANT|REVOKE)\b"
)
_NAMES = {code: name for name, code in vars(ER).items() if isinstance(code, int)}
_WITHOUT_VALUES = {
    1062: "Duplicate entry",
    1064: "Syntax error",
    1292: "Incorrect value",
    1366: "Incorrect value",
    1526: "The table has no partition for a row",
    1690: "A computed value is out of range",
    3140: "Invalid JSON text",
}


def without_values(code: int, text: str, statement: bytes = b"") -> str:
    """`statement` is the start of the one that failed, if that is known."""
    constant = code not in _FREE_TEXT and _PLAIN_WORDS.fullmatch(text)
    if code in _ONLY_NAMES or code in _CLIENT_ERRORS or constant or _NO_ROWS.match(statement):
        return text
    subject = None if code in _FREE_TEXT else _SUBJECT.search(text)
    what = _WITHOUT_VALUES.get(code) or f"ER_{_NAMES.get(code, code)}"
    return f"{what}{subject[0] if subject else ''} [values withheld]"
