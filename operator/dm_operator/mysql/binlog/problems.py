"""The ways in which a binlog can be unusable, each with its remedy."""

import struct

import zstandard

from dm_operator.problem import Problem

# What reading damaged bytes can raise.
DAMAGE = (ValueError, LookupError, OverflowError, RecursionError, struct.error, zstandard.ZstdError)
RELOAD = "Raise reload.serial to copy the tables afresh."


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
        f"the source's binlog does not continue from {position}. It said: {said.rstrip('.')}. "
        f"{RELOAD}",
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
        f"the binlog event {where} has type {code}, which this release does not know and may not "
        "skip. Upgrade dm-operator, or raise reload.serial to copy the tables afresh.",
    )


def gtid_mode(position: object, said: str) -> Problem:
    return Problem(
        "GTIDModeChanged",
        f"the source's gtid_mode is not the one under which it logged what follows {position}. "
        f"It said: {said.rstrip('.')}. Put gtid_mode back until the task has caught up, "
        "or raise reload.serial to copy the tables afresh.",
    )


def anonymous(where: str) -> Problem:
    return Problem(
        "AnonymousTransaction",
        f"the task follows GTIDs, but the source logs transactions without them {where}. "
        "Set gtid_mode=ON on the source, and raise reload.serial to copy the tables afresh.",
    )
