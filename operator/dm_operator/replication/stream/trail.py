"""Where the transaction at hand has been, and whether it is about to return there."""

from dm_operator.api.routing import Router
from dm_operator.ledger import marks
from dm_operator.mysql.binlog.events import Begin, Rows
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem


def loop_found(name: TableName, target: TableName, how: str) -> Problem:
    return Problem(
        "ReplicationLoop",
        f"{name} is copied to {target} on the target, and {how}. Each change would go round for "
        "ever. Take the table out of one of the two directions with spec.exclude, or route it "
        "elsewhere.",
    )


class Trail:
    """`source` and `target` are the servers' UUIDs."""

    def __init__(self, source: str, target: str, router: Router) -> None:
        self._source = source
        self._target = target
        self._router = router
        self._paths: marks.Paths = {}
        self._from_target = False
        self.travelled = False
        """Whether `follow` has anything to say of the transaction."""

    def begin(self, begin: Begin) -> None:
        if self._paths:
            self._paths = {}
        gtid = begin.gtid
        self._from_target = gtid is not None and gtid.origin == self._target != self._source
        self.travelled = self._from_target

    def read(self, mark: Rows) -> None:
        self._paths, self.travelled = {**self._paths, **marks.read(mark)}, True

    def follow(self, name: TableName, target: TableName, statement: bytes = b"") -> set[str]:
        """The places that this change has been, the source's table included."""
        here = marks.place(self._source, name)
        path = {here, *self._paths.get(here, ()), *marks.commented(statement)}
        if marks.place(self._target, target) in path or (
            self._from_target and self._router.route(target)
        ):
            raise loop_found(name, target, "a change has come back from there to the source")
        return path
