"""Adding up verdicts into what status keeps, which must stay small. Pure."""

from collections.abc import Sequence

from dm_operator.api.status import DifferingRow, TableFinding, Tally

MOST_TABLES = 20
MOST_EXAMPLES = 10
TEXT_LIMIT = 200


def with_rows(
    finding: TableFinding, rows: Sequence[DifferingRow], *, undecided: int
) -> TableFinding:
    filtered = sum(row.filtered for row in rows)
    # Shorter first, so that numbers sort as numbers.
    examples = sorted([*finding.examples, *rows], key=lambda r: (r.filtered, len(r.key), r.key))
    return finding.model_copy(
        update={
            "different_rows": finding.different_rows + len(rows) - filtered,
            "filtered_rows": finding.filtered_rows + filtered,
            "undecided_rows": finding.undecided_rows + undecided,
            "examples": tuple(examples[:MOST_EXAMPLES]),
        }
    )


def with_table(tally: Tally, finding: TableFinding, rows: int) -> Tally:
    notable = [finding] if any(_gravity(finding)) else []
    findings = sorted([*tally.findings, *notable], key=_gravity, reverse=True)
    return Tally(
        tables=tally.tables + 1,
        total_tables=tally.total_tables,
        rows=tally.rows + rows,
        different_rows=tally.different_rows + finding.different_rows,
        filtered_rows=tally.filtered_rows + finding.filtered_rows,
        undecided_rows=tally.undecided_rows + finding.undecided_rows,
        repaired_rows=tally.repaired_rows + (finding.repaired.total if finding.repaired else 0),
        unchecked_tables=tally.unchecked_tables + bool(finding.unchecked),
        findings=tuple(findings[:MOST_TABLES]),
    )


def summary(finding: TableFinding) -> str:
    count = finding.different_rows
    return f"{count:,} row{'s are' if count > 1 else ' is'} missing, extra or changed"


def _gravity(finding: TableFinding) -> tuple[int, ...]:
    unchecked, repaired = bool(finding.unchecked), bool(finding.repaired)
    return (
        finding.different_rows,
        unchecked,
        finding.undecided_rows,
        repaired,
        finding.filtered_rows,
    )
