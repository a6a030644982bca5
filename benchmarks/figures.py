"""A figure beside its peer's, and the table that shows them."""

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

    @property
    def ours(self):
        return statistics.median(ours for ours, _ in self.runs)

    @property
    def peer(self):
        return statistics.median(peer for _, peer in self.runs)


def print_comparisons(peer, comparisons, *, ours="dm-operator"):
    print(f"| Work | {ours} | {peer} | Ratio | In single runs |\n|---|---|---|---|---|")
    for each in comparisons:
        ratios = [mine / theirs for mine, theirs in each.runs]
        figures = " | ".join(f"{_rounded(x)} {each.unit}" for x in (each.ours, each.peer))
        spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
        print(f"| {each.work} | {figures} | {each.ours / each.peer:.2f} | {spread} |", flush=True)


def _rounded(figure):
    return f"{float(f'{figure:.3g}'):,g}"
