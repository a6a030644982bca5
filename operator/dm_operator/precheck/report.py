"""What a check finds. The operator stops at the first blocker, and `kubectl dm check` goes on."""

import contextlib
from collections.abc import Iterator

from dm_operator.api.results import Finding, Severity
from dm_operator.problem import Problem

_NEEDS_PRIVILEGE = 1227


class Report:
    def __init__(self, *, thorough: bool) -> None:
        self.thorough = thorough
        self._findings: dict[str, Finding] = {}

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The gravest first."""
        order = list(Severity)
        return tuple(sorted(self._findings.values(), key=lambda f: order.index(f.severity)))

    def add(self, severity: Severity, subject: object, reason: str, message: str) -> None:
        """One missing grant is one finding, however many tables it is for."""
        finding = Finding(severity=severity, object=str(subject), reason=reason, message=message)
        self._findings.setdefault(f"{finding.object.partition(': ')[0]} {message}", finding)

    @contextlib.contextmanager
    def checking(self, subject: object, *, whole: bool = False) -> Iterator[None]:
        """A lost connection ends the check of the `whole` server, and not only this step."""
        try:
            yield
        except Problem as problem:
            if not self.thorough or (problem.reason.endswith("Unreachable") and not whole):
                raise
            explained = getattr(problem, "code", 0) == _NEEDS_PRIVILEGE and any(
                (f.object, f.reason) == (subject, "MissingPrivileges") for f in self.findings
            )
            if not explained:
                self.add(Severity.BLOCKER, subject, problem.reason, problem.message)
