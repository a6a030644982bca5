"""The ways in which a binlog can be unusable, each with its remedy."""

import struct

import zstandard

from dm_operator.problem import Problem

# What reading damaged bytes can raise.
DAMAGE = (ValueError, LookupError, OverflowError, RecursionError, struct.error, zstandard.ZstdError)
RELOAD = "Raise reload.serial to copy the tables again."


def corrupt(where: str, cause: object) -> Problem:
    if isinstance(cause, LookupError | struct.error | UnicodeError):
        cause = "it is cut short or holds an impossible value"
    return Problem(
        "BinlogCorrupt",
        f"the binlog event {where} cannot be read: {cause}. "
        f"Check the file with mysqlbinlog --verify-binlog-checksum. {RELOAD}",
    )


def purged(position: object, said: str) -> Problem:
    return Problem(
        "BinlogPurged",
        f"the source cannot send its binlog from {position}. It said: {said.rstrip('.')}. "
        "Point the DMSource at a replica that still has that binlog (this needs GTIDs), or "
        "raise reload.serial with no reload.tables to copy every table again.",
    )


def incident(where: str, message: str) -> Problem:
    return Problem(
        "BinlogIncident",
        f"the source recorded {where} that changes are missing from its binlog: "
        f"{message.rstrip('.') or 'it gave no reason'}. {RELOAD}",
    )


def unknown_event(where: str, code: int) -> Problem:
    return Problem(
        "UnknownBinlogEvent",
        f"the binlog event {where} has type {code}, which this release does not know and cannot "
        "safely skip. Upgrade dm-operator, or raise reload.serial to copy the tables again.",
    )


def gtid_mode(position: object, said: str) -> Problem:
    return Problem(
        "GTIDModeChanged",
        f"the task has only GTIDs to find its place after {position}, and the source has had "
        f"gtid_mode off since. It said: {said.rstrip('.')}. Turning it on again would skip what "
        "was written meanwhile, so raise reload.serial with no reload.tables instead.",
    )


class Rewound(Problem):
    """The binlog that a position was read from has been replaced by another."""

    def __init__(self, position: object) -> None:
        super().__init__(
            "SourceChanged",
            f"the source's binlog is no longer the one that the task read up to {position}. It "
            "was reset, or the server was restored from a backup, so changes may be missing from "
            "it. Raise reload.serial with no reload.tables to copy every table again.",
        )


class Withheld(Problem):
    """A server sends no anonymous transaction with gtid_mode ON, and no other with it OFF."""

    def __init__(self, position: object, said: str) -> None:
        super().__init__(
            "GTIDModeChanged",
            f"the source will not send the transaction after {position}. It said: "
            f"{said.rstrip('.')}. Set gtid_mode to ON_PERMISSIVE until the task has caught up.",
        )
