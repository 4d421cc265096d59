"""avg@k, pass@k and maj@k as text, for the terminal and the task's log."""

from rich.table import Column

from trinity_ops.records.scores import Scores
from trinity_ops.reports.tables import table_lines


def describe_at_k(scores: Scores) -> list[str]:
    """Return a blank line and a table for each k. There is none where every task has one sample."""
    lines: list[str] = []
    for names, rows in scores.at_k_tables().items():
        columns = [Column(), *(Column(f"{name} [95% interval]", min_width=25) for name in names)]
        lines += ["", *table_lines(columns, rows, gap=3)]
    return lines
