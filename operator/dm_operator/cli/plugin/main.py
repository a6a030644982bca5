"""The `kubectl-dm` command. Subcommands import the Kubernetes client only when they run."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from dm_operator.cli.plugin import check, cutover, importing, plan, status, tables, verify, waiting
from dm_operator.cli.plugin.options import Exit, Failure, one_line
from dm_operator.cli.signals import Interrupted
from dm_operator.client import tasks
from dm_operator.problem import Problem

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(status.status)
app.command("tables")(tables.command)
app.command()(waiting.wait)
app.command()(verify.verify)
app.command()(verify.repair)
app.command()(cutover.cutover)
app.command()(cutover.rollback)
app.command()(waiting.pause)
app.command()(waiting.resume)

_EXITS: dict[type, Exit] = {
    tasks.TimedOut: Exit.TIMED_OUT,
    tasks.Impossible: Exit.USAGE,
    tasks.NoSuchTask: Exit.NO_SUCH_TASK,
    tasks.Deleted: Exit.DELETED,
    tasks.Stalled: Exit.STALLED,
}
_SHARED_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")


@app.callback()
def _root() -> None:
    """Watch, check and steer the migrations that dm-operator runs."""


app.command("check")(check.command)
app.command("plan")(plan.command)
app.command("import")(importing.command)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # manifests and JSON are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8")
    words = command_first(sys.argv[1:] if arguments is None else arguments)
    try:
        sys.exit(app(words or ["--help"], prog_name="kubectl dm", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except Failure as failure:
        _fail(str(failure), failure.code)
    except Problem as problem:
        _fail(problem.message, _EXITS.get(type(problem), Exit.ERROR))
    except Interrupted as interrupted:
        _fail("interrupted.", interrupted.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(Exit.ERROR)
    except Exception as error:  # Python's own exit status would pass for a timeout
        _fail(f"unexpected {type(error).__name__}: {error}", Exit.ERROR)


def command_first(words: Sequence[str]) -> list[str]:
    """kubectl takes its flags before the subcommand too."""
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-h", "--help"):
        at += 2 if words[at] in _SHARED_FLAGS else 1
    return [*words[at : at + 1], *words[:at], *words[at + 1 :]]


def _fail(message: str, code: int) -> NoReturn:
    print(f"error: {one_line(message)}", file=sys.stderr)
    sys.exit(code)
