"""`kubectl dm import`."""

import re
import shlex
import sys
from typing import Annotated

import typer
import yaml

from dm_operator.cli.plugin import options
from dm_operator.cli.plugin.options import Exit, Failure, Format
from dm_operator.problem import Problem


def command(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="dmctl's task and source files; - for stdin."),
    ],
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="Write it into the manifests."),
    ] = None,
    context: Annotated[str | None, typer.Option(hidden=True)] = None,
    kubeconfig: Annotated[str | None, typer.Option(hidden=True)] = None,
    output: options.Output = None,
) -> None:
    """Print manifests for TiDB DM's task.yaml and source.yaml. It needs no cluster."""
    from dm_operator.dmctl.translate import ImportRefused, translate
    from dm_operator.documents import read_files

    try:
        imported = translate(read_files(files), namespace=namespace)
    except ImportRefused as refused:
        *others, last = refused.refusals
        for refusal in others:
            print(f"error: {options.one_line(refusal)}", file=sys.stderr)
        raise Failure(last, Exit.STALLED) from None
    except Problem as problem:
        raise Failure(problem.message, Exit.USAGE) from None
    for warning in imported.warnings:
        options.warn(warning)
    where = ["-n", shlex.quote(namespace)] if namespace else []
    for secret in imported.secrets:
        line = " ".join(["kubectl create secret generic", secret.name, *where, *secret.options])
        print(f"to do: {options.one_line(line)}", file=sys.stderr)
    if output is Format.JSON:
        options.emit({"apiVersion": "v1", "kind": "List", "items": imported.manifests}, output)
    else:
        yaml.dump_all(imported.manifests, sys.stdout, _Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """kubectl also takes y, n, 1e3 and 0o7 for other things than text."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile(r"[yYnN]$|[-+.]*[0-9][-+.0-9a-fA-FoOxX_]*$"), None
)
