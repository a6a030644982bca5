"""The codecs of the character sets in which a client can write statements."""

# Where Python's name differs. Bytes that a codec lacks pass through as escapes.
_CODECS = {
    **dict.fromkeys(("utf8", "utf8mb3", "utf8mb4", "binary"), "utf-8"),
    "latin1": "cp1252",
    "latin5": "iso8859-9",
    "latin7": "iso8859-13",
    "koi8r": "koi8-r",
    "koi8u": "koi8-u",
    "eucjpms": "euc-jp",
    "macce": "mac-latin2",
    "euckr": "cp949",
    **dict.fromkeys(("armscii8", "dec8", "geostd8", "keybcs2", "swe7"), "ascii"),
    "hp8": "hp-roman8",
}


def codec(charset: str) -> str:
    return _CODECS.get(charset, charset)
