"""A figure beside its peer's, and the table that shows them."""

import itertools
import statistics
from dataclasses import dataclass

RUNS = 3


@dataclass(frozen=True)
class Comparison:
    work: str
    unit: str
    runs: list[tuple[float, float]]

    @classmethod
    def of(cls, work, unit, measure):
        """`measure` gives our figure and the peer's, from one run of each."""
        return cls(work, unit, [tuple(measure()) for _ in range(RUNS)])

    @classmethod
    def several(cls, labels, runs):
        """In each run, our side and the peer's have a figure for each (work, unit) in `labels`."""
        runs = list(runs)
        return [
            cls(*label, [(ours[n], peer[n]) for ours, peer in runs])
            for n, label in enumerate(labels)
        ]

    @property
    def ours(self):
        return statistics.median(ours for ours, _ in self.runs)

    @property
    def peer(self):
        return statistics.median(peer for _, peer in self.runs)

    def row(self):
        ratios = [ours / peer for ours, peer in self.runs]
        figures = (f"{_rounded(figure)} {self.unit}" for figure in (self.ours, self.peer))
        spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
        return self.work, *figures, f"{self.ours / self.peer:.2f}", spread


def print_table(header, rows):
    """As Markdown, each row as soon as it is measured."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)


def print_comparisons(peer, comparisons, *, ours="dm-operator"):
    print_table(("Work", ours, peer, "Ratio", "In single runs"), map(Comparison.row, comparisons))


def _rounded(figure):
    return f"{float(f'{figure:.3g}'):,g}"
