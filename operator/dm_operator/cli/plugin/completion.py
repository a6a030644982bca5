"""`kubectl_complete-dm`, which kubectl runs to complete `kubectl dm …` in any shell.

It takes the words so far, the unfinished one last, and prints candidates and then a directive.
"""

import asyncio
import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from dm_operator.api.cutover import FreezeMethod
from dm_operator.cli.plugin.main import app, command_first
from dm_operator.cli.plugin.options import Cluster, Format
from dm_operator.client import login
from dm_operator.client.goals import Goal
from dm_operator.problem import Problem

if TYPE_CHECKING:
    from dm_operator.client.client import Client

_FILES, _NO_FILES = ":0", ":4"
_SECONDS = 5
_OF_A_TASK = ("sources", "tables")
_CHOICES: dict[str, list[str]] = {"goal": [*Goal], "output": [*Format], "freeze": [*FreezeMethod]}
_CHOICES |= {name: [] for name in ("timeout", "freeze_timeout", "lock", "account", "service")}


def main(arguments: Sequence[str] | None = None) -> None:
    *words, last = (sys.argv[1:] if arguments is None else arguments) or [""]
    found: list[str] | None = []
    with contextlib.suppress(Problem, TimeoutError):
        found = _candidates(words, last)
    print(*found or (), _FILES if found is None else _NO_FILES, sep="\n")


def _candidates(words: list[str], last: str) -> list[str] | None:
    """None leaves it to the shell's completion of file names."""
    root: Any = typer.main.get_command(app)
    ordered = command_first(words)
    command = root.commands.get(ordered[0]) if ordered else None
    # Before the subcommand, kubectl's own flags are all that can come.
    parameters = (command or root.commands["status"]).params
    flags = {flag: p for p in parameters for flag in p.opts if flag.startswith("-")}
    given, arguments, open_flag = _read(ordered[1:] if command else words, flags)
    if open_flag is None and last.startswith("-") and "=" in last:
        flag, _, last = last.partition("=")
        open_flag = flags.get(flag)
    if open_flag is not None:
        found = _values(open_flag, given, arguments)
    elif last.startswith("-"):
        found = [*flags, "--help"]
    elif command is None:
        found = list(root.commands)
    elif any(p.name in ("task", "tasks") for p in parameters):
        more = not arguments or any(p.name == "tasks" for p in parameters)
        found = [name for name in _ask(given, "tasks", "") if name not in arguments] if more else []
    else:
        found = None
    return found and [word for word in found if word.startswith(last)]


def _read(words: list[str], flags: dict[str, Any]) -> tuple[dict[str, str], list[str], Any]:
    """The flags' values by parameter, the arguments, and the flag that awaits its value."""
    given, arguments, open_flag = {}, [], None
    for word in words:
        flag, equals, value = word.partition("=")
        if open_flag is not None:
            given[open_flag.name], open_flag = word, None
        elif flag in flags and equals:
            given[flags[flag].name] = value
        elif flag in flags:
            open_flag = None if flags[flag].is_flag else flags[flag]
        else:
            arguments.append(word)
    return given, arguments, open_flag


def _values(flag: Any, given: dict[str, str], arguments: list[str]) -> list[str] | None:
    if flag.name in _CHOICES:
        return _CHOICES[flag.name]
    if flag.name == "context":
        return login.contexts(given.get("kubeconfig"))
    if flag.name == "namespace" or (flag.name in _OF_A_TASK and arguments):
        return _ask(given, flag.name, arguments[0].rpartition("/")[2] if arguments else "")
    return [] if flag.name in _OF_A_TASK else None


def _ask(given: dict[str, str], what: str, task: str) -> list[str]:
    async def names(client: "Client") -> list[str]:
        async with asyncio.timeout(_SECONDS):
            if what == "tables":
                from dm_operator.client.inspecting import tables

                return [each.table for each in await tables(client, await client.get(task))]
            if what == "tasks":
                return [each.name for each in await client.tasks()]
            if what == "sources":
                return list((await client.get(task)).source_paused)
            listing = await client.kube.request("GET", "/api/v1/namespaces")
            return [item["metadata"]["name"] for item in listing["items"]]

    return Cluster(given.get("kubeconfig"), given.get("context"), given.get("namespace")).run(names)
