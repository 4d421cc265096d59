"""Scores, verdicts and comparisons as text, for the terminal and the task's log."""

from collections.abc import Mapping
from typing import Any

from rich.table import Column

from trinity_ops.config.code import describe_code
from trinity_ops.records.comparison import Comparison
from trinity_ops.records.scores import Scores
from trinity_ops.records.summary import Summary
from trinity_ops.reports.sampling_text import describe_at_k
from trinity_ops.reports.tables import table_lines


def describe_scores(by_benchmark: Mapping[str, Scores]) -> list[str]:
    lines: list[str] = []
    for benchmark, scores in by_benchmark.items():
        if lines:
            lines.append("")
        if len(by_benchmark) > 1:
            lines.append(benchmark)
        columns = [Column(), Column("solved [95% interval]", min_width=25), Column("mean reward [95% interval]")]
        lines += table_lines(columns, scores.rows(), gap=3)
        lines += describe_at_k(scores)
        if remarks := scores.remarks():
            lines += ["", *remarks]
    return lines


def describe_run(summary: Summary, report: str) -> list[str]:
    """Return the verdict's line, then the scores, the reasons, and `report`, which is the report's place."""
    verdict, results = summary.verdict, summary.results
    lines = [f"{summary.benchmark} {summary.run}: {verdict.status}: {verdict.headline}"]
    if code := summary.pinned_code():
        lines += [f"Code: {describe_code(code)}", *summary.code_changes]
    if not results:
        return lines
    if results.evaluations:
        lines += ["", *describe_scores({name: each.scores for name, each in results.evaluations.items()})]
    if verdict.diagnoses:
        lines += ["", *(diagnosis.text for diagnosis in verdict.diagnoses)]
    if verdict.bounds:
        lines += ["", *(f"check {bound.status}: {bound.text}" for bound in verdict.bounds)]
    if results.serving:
        lines += ["", f"Serving: {results.serving.text()}"]
    if any(check.status for check in verdict.checks):
        lines += [check.text() for check in verdict.checks]
    if verdict.control:
        lines.append(verdict.control)
    if summary.comparison:
        lines += ["", f"Against {summary.comparison.before}:", *(f"  {each}" for each in summary.comparison.reasons())]
    return [*lines, "", f"Report: {report}"]


def describe_comparison(comparison: Comparison) -> list[str]:
    lines = [f"{comparison.before} -> {comparison.after}", "", *comparison.reasons()]
    for paired in comparison.paired.values():
        for flip in paired.flips:
            lines += ["", f"{flip.after.task}: {'gained' if flip.after.success else 'lost'}"]
            lines += [f"  before: {flip.before.ending()}", f"  after:  {flip.after.ending()}"]
    return lines


def verdict_as_json(summary: Summary, location: str) -> dict[str, Any]:
    """Return what `run --json` prints. `score` and `base_score` are null unless the run trained and finished."""
    scores = summary.results.trained.scores if summary.results and summary.results.trained else None
    return {
        "benchmark": summary.benchmark,
        "run": summary.run,
        "location": location,
        "code": summary.pinned_code(),
        **summary.verdict.model_dump(mode="json"),
        "score": scores.last.solved.value if scores else None,
        "base_score": scores.first.solved.value if scores else None,
        "scores": {name: each.scores.last.solved.model_dump() for name, each in summary.evaluations.items()},
    }
