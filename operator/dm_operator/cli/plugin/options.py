"""What every `kubectl dm` command shares: kubectl's flags, its output formats, and exit codes.

A command ends badly by raising `Problem`, or `Failure` to choose the code; `main` prints the line.
"""

import asyncio
import json
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
import yaml
from rich.console import Console

from dm_operator.api import times
from dm_operator.cli.signals import Interrupted
from dm_operator.problem import Problem

if TYPE_CHECKING:
    from dm_operator.api.manifests import Manifests
    from dm_operator.client.client import Client

T = TypeVar("T")


class Exit(IntEnum):
    TIMED_OUT = 1
    USAGE = 2
    NO_SUCH_TASK = 3
    DELETED = 4
    STALLED = 5
    ERROR = 6
    DIFFERENT = 7
    INCONCLUSIVE = 8
    FILTERED = 9


class Failure(Exception):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Instead of the context's namespace."),
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]
Kubeconfig = Annotated[
    str | None,
    typer.Option("--kubeconfig", metavar="FILE", help="Instead of $KUBECONFIG or ~/.kube/config."),
]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print data, not text.")]

Files = Annotated[
    list[str],
    typer.Option("--filename", "-f", metavar="FILE", help="Manifests; - for stdin. Repeatable."),
]

TaskName = Annotated[str, typer.Argument(metavar="TASK", help="A DMTask.")]
OptionalTaskName = Annotated[str | None, typer.Argument(metavar="[TASK]", help="A DMTask.")]


def _duration(text: str) -> float:
    if text != "0" and not re.fullmatch(times.DURATION, text):
        raise typer.BadParameter(f"{text!r} is not a duration. Write it like 90s, 5m or 1h30m.")
    return times.seconds(text)


Timeout = Annotated[
    float | None,
    typer.Option(
        "--timeout",
        parser=_duration,
        metavar="DURATION",
        help="Give up after this long, such as 90s or 1h30m. Otherwise it waits for ever.",
    ),
]


def require_time(timeout: float | None) -> None:
    """For commands that act: unlike `wait`, they cannot just look once."""
    if timeout == 0:
        raise Failure("--timeout must be more than 0 here. Give a duration such as 5m.", Exit.USAGE)


def task_name(word: str) -> str:
    """kubectl's `dmtask/orders` means the same as `orders`."""
    name = re.sub(r"(?i)^(dmt|dmtasks?)(\.dm-operator\.dev)?/", "", word)
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", name):
        raise Failure(f"{word!r} is not the name of a DMTask.", Exit.USAGE)
    return name


def one_task(word: str | None, all_namespaces: bool) -> str | None:
    if word is not None and all_namespaces:
        raise Failure("a task can't be named across all namespaces. Use -n.", Exit.USAGE)
    return None if word is None else task_name(word)


@dataclass(frozen=True)
class Cluster:
    """The flags that say where a command acts."""

    kubeconfig: str | None
    context: str | None
    namespace: str | None

    def run(self, work: Callable[["Client"], Awaitable[T]]) -> T:
        """Log in and do the work. Ctrl-C or SIGTERM cancels it, so that it can tidy up."""
        from dm_operator.client.client import Client

        signals: list[int] = []

        async def connected() -> T:
            task = asyncio.current_task()
            assert task

            def interrupt(number: int) -> None:
                signals.append(number)
                task.cancel()

            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
            async with await Client.connect(
                kubeconfig=self.kubeconfig, context=self.context, namespace=self.namespace
            ) as client:
                return await work(client)

        try:
            return asyncio.run(connected())
        except asyncio.CancelledError:
            if signals:
                raise Interrupted(signals[0]) from None
            raise

    def run_on_files(
        self, names: list[str], work: Callable[["Client", "Manifests"], Awaitable[T]]
    ) -> T:
        from dm_operator.api.manifests import manifests_in
        from dm_operator.documents import read_files

        async def checked(client: "Client") -> T:
            manifests = manifests_in(documents, namespace=client.namespace)
            if not manifests.objects:
                raise Failure("the file has no DMTask or DMSource. Check its name.", Exit.USAGE)
            for each in manifests.objects:
                if self.namespace and each.namespace != self.namespace:
                    where = f"{each.kind} {each.name} is for namespace {each.namespace}"
                    raise Failure(
                        f"{where}, not {self.namespace}. Leave out --namespace.", Exit.USAGE
                    )
            for warning in manifests.warnings:
                warn(warning)
            return await work(client, manifests)

        try:
            documents = read_files(names)
            return self.run(checked)
        except Problem as problem:
            if problem.reason == "InvalidFile":
                raise Failure(problem.message, Exit.USAGE) from None
            raise


def console(*, stderr: bool = False) -> Console:
    """Colour only on a terminal, and never any markup: names are users' text."""
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        force_terminal=terminal,
        width=None if terminal else 10_000,
        markup=False,
        emoji=False,
        highlight=False,
    )


def emit(data: object, output: Format) -> None:
    if output is Format.JSON:
        print(json.dumps(data, indent=2, ensure_ascii=False), flush=True)
    else:
        print(yaml.safe_dump(data, sort_keys=False, allow_unicode=True), end="", flush=True)


def warn(message: str) -> None:
    print(f"warning: {one_line(message)}", file=sys.stderr)


def one_line(text: str) -> str:
    """With no line break, and nothing that a terminal would obey."""
    line = " ".join(part.strip() for part in text.splitlines())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
