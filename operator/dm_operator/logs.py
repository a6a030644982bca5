"""One line for each log record, plain or JSON.

A record says what it is about with `extra={"task": "namespace/name", "source": "shard-1"}`.
"""

import json
import logging
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum

FORMAT_VARIABLE = "DM_OPERATOR_LOG_FORMAT"
LEVEL_VARIABLE = "DM_OPERATOR_LOG_LEVEL"
_SUBJECTS = ("task", "source")


class LogFormat(StrEnum):
    PLAIN = "plain"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def configure(
    style: LogFormat | None = None, level: LogLevel | None = None, **subjects: str
) -> None:
    """Log to stderr. A child process that calls this with no `style` or `level` gets its parent's.

    `task` and `source`, if given, go on every record of this process.
    """
    style = style or LogFormat(os.environ.get(FORMAT_VARIABLE) or LogFormat.PLAIN)
    level = level or LogLevel(os.environ.get(LEVEL_VARIABLE) or LogLevel.INFO)
    os.environ.update({FORMAT_VARIABLE: style, LEVEL_VARIABLE: level})
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(style, subjects))
    # Libraries stay quiet at any level: their debug output can quote a Secret.
    libraries = logging.ERROR if level is LogLevel.ERROR else logging.WARNING
    logging.basicConfig(handlers=[handler], level=libraries, force=True)
    logging.getLogger("dm_operator").setLevel(level.upper())
    logging.captureWarnings(True)


class Formatter(logging.Formatter):
    def __init__(self, style: LogFormat, subjects: Mapping[str, str]) -> None:
        super().__init__()
        self._json = style is LogFormat.JSON
        self._subjects = subjects

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        known = {**self._subjects, **record.__dict__}
        subjects = {key: str(known[key]) for key in _SUBJECTS if known.get(key)}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._json:
            fields = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            fields |= {**subjects, "message": record.getMessage()}
            return json.dumps(fields | ({"exception": trace} if trace else {}))
        about = f"[{' '.join(subjects.values())}] " if subjects else ""
        line = _printable(f"{time} {record.levelname:<7} {about}{record.getMessage()}")
        return "\n  ".join([line, *map(_printable, trace.splitlines())])


def _printable(text: str) -> str:
    """A line break in a table's name must not start a record of its own."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
