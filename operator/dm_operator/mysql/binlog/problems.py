"""The ways in which a binlog can be unusable, each with its remedy."""

import struct

import zstandard

from dm_operator.problem import Problem

# What reading damaged bytes can raise.
DAMAGE = (ValueError, LookupError, OverflowError, RecursionError, struct.error, zstandard.ZstdError)
RELOAD = "Raise reload.serial to copy the tables again."


def corrupt(where: str, cause: object) -> Problem:
    if isinstance(cause, LookupError | struct.error):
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
        f"the source's gtid_mode has changed since it logged the transactions after {position}. "
        f"It said: {said.rstrip('.')}. Restore the earlier gtid_mode until the task has caught up, "
        "or raise reload.serial to copy the tables again.",
    )


def anonymous(where: str) -> Problem:
    return Problem(
        "AnonymousTransaction",
        f"the task follows GTIDs, but the source logs transactions without them {where}. "
        "Set gtid_mode=ON on the source, and raise reload.serial to copy the tables again.",
    )
