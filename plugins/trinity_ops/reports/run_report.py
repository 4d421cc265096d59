"""A run's report: as `report.html`, which opens offline, and as a page in Airflow."""

from collections.abc import Sequence
from typing import Any

from trinity_ops.base.provenance import MAIN_PACKAGES, SOURCE_PREFIX
from trinity_ops.config.code import describe_code
from trinity_ops.records.summary import Results, Summary
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.reports.charts import Point
from trinity_ops.reports.curves import Band, baseline_band, curves_data
from trinity_ops.reports.render import render
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import RunEntry, dag_of


def stored_report(summary: Summary, metrics: TrainingMetrics | None, store: Store, known: Sequence[RunEntry]) -> str:
    """Return `report.html`. Its band is only of nights of the run's own DAG, which have the same readers."""
    if not (metrics and summary.verdict.baseline):
        return render_report(summary, metrics)
    quotable = [entry for entry in known if entry.dag_id == dag_of(summary)]
    band = baseline_band(store, summary.benchmark, summary.verdict.baseline, quotable, metrics.names())
    return render_report(summary, metrics, band=band)


def render_report(
    summary: Summary,
    metrics: TrainingMetrics | None,
    template: str = "reports/report.html",
    *,
    band: Band | None = None,
    skipped: Sequence[str] = (),
    **more: Any,
) -> str:
    """Render the report. `skipped` says what is wrong with each of the run's files that could not be read."""
    band = band or Band()
    packages = summary.results.packages if summary.results else {}
    main = {name: each for name, each in packages.items() if name in MAIN_PACKAGES or name.startswith(SOURCE_PREFIX)}
    return render(
        template,
        summary=summary,
        results=summary.results,
        code=describe_code(summary.pinned_code()),
        run_curves=curves_data(metrics) if metrics else None,
        band=band,
        skipped=[*skipped, *band.skipped],
        by_step=_scores_by_step(summary.results) if summary.results else {},
        main_packages=main,
        **more,
    )


def _scores_by_step(results: Results) -> dict[str, list[Point]]:
    lines: dict[str, list[Point]] = {}
    for name, evaluation in results.evaluations.items():
        for label, model in evaluation.scores.models.items():
            if (step := results.steps.get(label)) is not None and len(results.steps) > 1:
                solved = model.overall.solved
                title = f"step {step}: {solved.text('.1%')}"
                lines.setdefault(name, []).append(Point(step, solved.value, solved.low, solved.high, title))
    return lines
