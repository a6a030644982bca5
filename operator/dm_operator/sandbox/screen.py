"""How the sandbox and the demo look. Text from servers is printed as text, never as markup."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from dm_operator.sandbox.narration import ProtocolEvent

_STAGE_STYLES = {
    "Running": "green",
    "Stopped": "yellow",
    "Pausing|Paused": "yellow",
    "Failed": "red",
    r"config of generation \d+": "bold",
}


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)

    def heading(self, text: str) -> None:
        self._console.print(Text(f"\n{text}", "bold"))

    def good(self, text: str) -> None:
        self._line(("✓ ", "green"), text)

    def bad(self, text: str) -> None:
        self._line(("✗ ", "red"), text)

    def command(self, text: str, comment: str = "") -> None:
        self._line(("$ ", "dim"), (text, "cyan"), (f"  # {comment}" if comment else "", "dim"))

    def output(self, text: str) -> None:
        for line in text.splitlines():
            self._line("  ", (line, "dim"))

    def step(self, step: ProtocolEvent) -> None:
        action = Text(step.action)
        for words, style in _STAGE_STYLES.items():
            action.highlight_regex(words, style)
        self._line((f"  rev {step.revision:<4}", "dim"), f"{step.actor:<10}", action)

    def verdict(self, text: str, *, good: bool) -> None:
        self._console.print(Text(f"\n{text}", "bold green" if good else "bold red"))

    @contextlib.contextmanager
    def busy(self, text: str) -> Iterator[Callable[[str], None]]:
        """A spinner, on a terminal. Yields a function that adds the latest detail to it."""
        with self._console.status(Text(text)) as status:
            yield lambda detail: status.update(Text.assemble(text, (f"  {detail}", "dim")))

    def _line(self, *parts: str | Text | tuple[str, str]) -> None:
        self._console.print(Text.assemble("  ", *parts))
