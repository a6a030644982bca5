"""What a cutover keeps in the target, where it outlasts the DMCutover, the task and the cluster."""

from pydantic import Field

from dm_operator.api.cutover import CutoverState
from dm_operator.api.cutover_record import CutoverRecord
from dm_operator.ledger.records import LedgerRecord
from dm_operator.ledger.tables import LedgerTable
from dm_operator.mysql.accounts import Account
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.objects import Kind, Named
from dm_operator.mysql.programs import Program
from dm_operator.problem import Problem


class Brought(LedgerRecord):
    """An object that is on both sides."""

    kind: Kind
    source: str
    name: TableName
    on_target: TableName


class CutoverLedger(LedgerRecord):
    switched: bool = False
    """The application may be writing on the target, so the task must not."""
    record: str = ""
    """A copy of status.record, for a DMCutover that is created again."""
    objects: tuple[Brought, ...] = ()
    theirs: tuple[Named, ...] = ()
    """The objects that the target had of its own."""
    accounts: tuple[Account, ...] = ()
    """Those that it has created."""
    grants: tuple[str, ...] = ()
    """To run on the target when it opens."""
    parked: dict[str, tuple[Program, ...]] = Field(default_factory=dict)
    """By server, the triggers that were dropped so that a stream could write there."""
    unmatched: dict[str, tuple[Named, ...]] = Field(default_factory=dict)
    """Those of them that the other side was not given."""

    @property
    def has_way_back(self) -> bool:
        """Whether a rollback may yet need the task's records."""
        return self.switched and CutoverRecord.read(self.record).state is CutoverState.SWITCHED


CUTOVERS = LedgerTable("cutovers", ("namespace", "name"), CutoverLedger)


def check_not_switched(target: Connection, namespace: str, name: str) -> None:
    if (found := CUTOVERS.get(target, (namespace, name))) and found.switched:
        raise Problem(
            "SwitchedOver",
            "a cutover has moved the application to the target, so this task must write there no "
            "more. To roll back, create the DMCutover again. Otherwise, delete the task.",
        )
