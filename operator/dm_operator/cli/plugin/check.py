"""`kubectl dm check`."""

from collections import Counter

from rich.filesize import decimal
from rich.text import Text

from dm_operator.api.results import Severity
from dm_operator.cli.plugin import options, plan, screen
from dm_operator.cli.plugin.options import Exit, Failure, one_line

_STYLES = {Severity.BLOCKER: "bold red", Severity.WARNING: "yellow", Severity.NOTE: "dim"}


def command(
    filename: options.Files,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Assess manifests against the real servers, and change nothing. Exits with 5 on a blocker."""
    from dm_operator.client.check import check

    checked = options.Cluster(kubeconfig, context, namespace).run_on_files(filename, check)
    counts = Counter(finding.severity for finding in checked.findings)
    if output:
        options.emit(checked.wire(), output)
    else:
        console = options.console()
        plan.show(
            (each for each in checked.plan.objects if not (each.new or each.refusal)), checked=True
        )
        rows = [
            (t.source, t.table, t.target, f"{t.rows:,}", decimal(t.bytes)) for t in checked.tables
        ]
        if rows:
            print(screen.columns(("SOURCE", "TABLE", "TARGET", "ROWS", "SIZE"), rows), end="\n\n")
        for finding in checked.findings:
            title = Text.assemble(
                (finding.severity, _STYLES[finding.severity]), " ", one_line(finding.object)
            )
            console.print(title, Text(f"  {one_line(finding.message)}"), sep="\n", soft_wrap=True)
        summary = ", ".join(f"{counts[s]} {s.lower()}{'s' * (counts[s] != 1)}" for s in Severity)
        print(f"{chr(10) * bool(checked.findings)}{summary}")
    if checked.blocked:
        raise Failure("the manifests would not run as they are.", Exit.STALLED)
