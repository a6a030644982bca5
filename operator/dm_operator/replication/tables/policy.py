"""What the task may do to a target table, which depends on who made it and who writes it."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from dm_operator.api.task import ShardMode
from dm_operator.ledger.records import TargetRecord
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem


class Alters(Enum):
    RUN = auto()
    RUN_UNLESS_DONE = auto()  # another shard may have made the same change already
    PROPOSE = auto()  # to the merged table's record, which decides when to alter


@dataclass(frozen=True, kw_only=True)
class Policy:
    alters: Alters
    exclusive: bool
    """One source table gives all its rows, so it follows that table's TRUNCATE, DROP and RENAME,
    and can be emptied to copy that table again."""
    recreatable: bool
    """Nobody else has a hand in its definition, so a new copy may drop it and create it anew."""
    disposable: bool
    """The task made it and all its columns for one source table, so it may empty or drop it
    without being told to."""
    names_shards: bool = False
    """It is merged, and added columns tell each shard's rows from the others'."""


MIRRORED = Policy(alters=Alters.RUN, exclusive=True, recreatable=True, disposable=True)
MERGED = Policy(alters=Alters.PROPOSE, exclusive=False, recreatable=True, disposable=False)
UNCOORDINATED = replace(MERGED, alters=Alters.RUN_UNLESS_DONE)


def user_made(policy: Policy) -> Policy:
    return replace(policy, recreatable=False, disposable=False)


def policy_of(claim: TargetRecord, mode: ShardMode, definition: str | None = None) -> Policy:
    """With the table's present `definition`, one that a person has altered counts as theirs."""
    merged = UNCOORDINATED if mode is ShardMode.UNCOORDINATED else MERGED
    policy = merged if claim.merged else MIRRORED
    if claim.definition is None or claim.their_columns:
        return user_made(policy)
    return replace(policy, recreatable=definition in (None, claim.definition))


def cannot_recopy(name: TableName, target: TableName, why: str) -> Problem:
    return Problem(
        "ReloadNeeded",
        f"{name} must be copied again, because {why}. It is merged into {target}, which does not "
        "record which of its rows came from which shard, so all of them must be copied again. "
        f"Raise reload.serial, and name {target} in reload.tables.",
    )


def not_ours(name: TableName, target: TableName, why: str) -> Problem:
    return Problem(
        "ReloadNeeded",
        f"{name} must be copied again, because {why}. That would empty {target}, which the task "
        "did not create, or which has columns that it did not create. Save what you need of it, "
        f"then raise reload.serial and name {target} in reload.tables.",
    )
