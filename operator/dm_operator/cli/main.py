"""The `dm-operator` command. Subcommands import their machinery only when they run.

It exits with 2 for a bad command line and 1 for any other failure, and says why in one line.
"""

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from dm_operator.cli import demo, run, sandbox, worker
from dm_operator.problem import Problem

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run.run)
app.command()(worker.worker)
app.command()(sandbox.sandbox)
app.command()(demo.demo)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dm-operator {version('dm-operator')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """MySQL to MySQL/TiDB migrations on Kubernetes that are safe to change while they run."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        sys.exit(app(list(arguments) or ["--help"], prog_name="dm-operator", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except Problem as problem:
        _fail(problem.message, 1)


def _fail(message: str, code: int) -> NoReturn:
    print(f"dm-operator: {message}", file=sys.stderr)
    sys.exit(code)
