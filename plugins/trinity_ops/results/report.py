"""A run's report: as `report.html`, which opens offline, and as a page in Airflow."""

from collections.abc import Mapping
from typing import Any

from trinity_ops.pages.charts import Point
from trinity_ops.pages.render import render
from trinity_ops.results.manifest import REPORT
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.results.summary import CheckpointResults, Summary

# verl's `critic/score/mean` is the mean reward of a training batch, under any algorithm.
CURVES = {
    "Training reward": {"mean reward": "critic/score/mean"},
    "Loss": {"policy": "actor/pg_loss", "critic": "critic/vf_loss"},
    "Gradient norm": {"policy": "actor/grad_norm"},
    "Response length in tokens": {"mean": "response_length/mean"},
}


def render_report(
    summary: Summary, metrics: Mapping[str, Any] | None, template: str = "results/report.html", **more: Any
) -> str:
    steps = sorted((int(step), values) for step, values in (metrics or {}).get("trainer", {}).items())
    curves = {
        title: {name: [(step, values.get(key)) for step, values in steps] for name, key in lines.items()}
        for title, lines in CURVES.items()
    }
    by_step = _scores_by_step(summary.results) if isinstance(summary.results, CheckpointResults) else {}
    return render(template, summary=summary, results=summary.results, curves=curves, by_step=by_step, **more)


def _scores_by_step(results: CheckpointResults) -> dict[str, list[Point]]:
    lines: dict[str, list[Point]] = {}
    for name, scores in results.scores.items():
        for label, model in scores.models.items():
            if (step := results.steps[label]) is not None and len(results.steps) > 1:
                solved = model.overall.solved
                title = f"step {step}: {solved.text('.1%')}"
                lines.setdefault(name, []).append(Point(step, solved.value, solved.low, solved.high, title))
    return lines


def describe(summary: Summary, stored: StoredRun) -> list[str]:
    """The verdict's line, then the scores, the reasons and the report's place."""
    verdict = summary.verdict
    lines = [f"{summary.benchmark} {summary.run}: {verdict.status}: {verdict.headline}"]
    for name, (scores, *_) in (evaluated := summary.evaluated()).items():
        lines += ["", *([name] if len(evaluated) > 1 else []), *scores.table()]
    if serving := next((each.scores.serving for each in evaluated.values()), None):
        lines += ["", f"Serving: {serving.text()}"]
    if verdict.status != "new":
        lines += filter(None, [*(check.text() for check in verdict.checks), verdict.control])
    if summary.comparison:
        lines += ["", f"Against {summary.comparison.before}:", *(f"  {each}" for each in summary.comparison.reasons())]
    return [*lines, "", f"Report: {stored.locate(REPORT)}"] if summary.results else lines
