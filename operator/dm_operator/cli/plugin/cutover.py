"""`kubectl dm cutover` and `rollback`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dm_operator.api.cutover import CutoverState, CutoverStatus, FreezeMethod
from dm_operator.api.status import ConditionType
from dm_operator.cli.plugin import options
from dm_operator.cli.plugin.options import Cluster, Exit, Failure, Format, one_line

if TYPE_CHECKING:
    from dm_operator.client.client import Client

Accounts = list[str] | None
Force = Annotated[
    bool, typer.Option("--force", help="Change fields that come from Git. Suspend the sync first.")
]


def cutover(
    task: options.TaskName,
    freeze: Annotated[
        FreezeMethod | None, typer.Option(help="How to stop the writes.", case_sensitive=False)
    ] = None,
    lock: Annotated[
        Accounts, typer.Option(metavar="USER@HOST", help="For LockAccounts. It may be repeated.")
    ] = None,
    account: Annotated[
        Accounts, typer.Option(metavar="USER@HOST", help="Bring it along. It may be repeated.")
    ] = None,
    freeze_timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Thaw if not switched by then.")
    ] = None,
    reverse: Annotated[
        bool | None, typer.Option(help="Keep the sources current afterwards.")
    ] = None,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="An ExternalName Service to repoint.")
    ] = None,
    prepare: Annotated[bool, typer.Option("--prepare", help="Only get ready.")] = False,
    complete: Annotated[bool, typer.Option("--complete", help="Give up the way back.")] = False,
    force: Force = False,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Move the application's writes to the target. It creates or edits the task's DMCutover."""
    if prepare and complete:
        raise Failure("give --prepare or --complete, not both.", Exit.USAGE)
    state = CutoverState.PREPARED if prepare else CutoverState.SWITCHED
    how: dict[str, object] = {"timeout": freeze_timeout} if freeze_timeout else {}
    if freeze or lock:
        how |= {"method": freeze or FreezeMethod.LOCK_ACCOUNTS, "accounts": lock}
    given = {"freeze": how or None, "accounts": account, "reverse": reverse}
    spec = {key: value for key, value in given.items() if value is not None}
    spec |= {"service": {"name": service}} if service else {}
    cluster = Cluster(kubeconfig, context, namespace)
    _move(
        cluster, task, CutoverState.COMPLETED if complete else state, spec, force, timeout, output
    )


def rollback(
    task: options.TaskName,
    force: Force = False,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Move the application's writes back to the sources, with all that it has written since."""
    cluster = Cluster(kubeconfig, context, namespace)
    _move(cluster, task, CutoverState.ROLLED_BACK, {}, force, timeout, output)


def _move(
    cluster: Cluster,
    word: str,
    state: CutoverState,
    spec: Mapping[str, object],
    force: bool,
    timeout: float | None,
    output: Format | None,
) -> None:
    name, screen = options.task_name(word), options.console(stderr=True)
    options.require_time(timeout)

    async def work(client: "Client") -> CutoverStatus:
        from dm_operator.client.cutover import move

        with screen.status("") as spinner:

            def show(status: CutoverStatus) -> None:
                ready = status.condition(ConditionType.READY)
                spinner.update(Text(one_line(ready.message if ready else "")))

            return await move(
                client, name, state, spec, force=force, timeout=timeout, observer=show
            )

    status = cluster.run(work)
    if output:
        options.emit(status.model_copy(update={"record": None}).wire(), output)
        return
    moved = state in (CutoverState.SWITCHED, CutoverState.ROLLED_BACK) and status.downtime_seconds
    downtime = f"; writes were stopped for {status.downtime_seconds:.2f} s" if moved else ""
    print(f"dmtask/{name} is {state}{downtime}")
    if (late := status.condition(ConditionType.LATE_WRITES)) and late.status == "True":
        options.warn(late.message)
