"""The publish stage: a finished run's artifacts go to the store, and the run joins the history."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trinity_ops.config.run import CheckpointRun, Run
from trinity_ops.errors import OpsError
from trinity_ops.history import index
from trinity_ops.history.night import night_of
from trinity_ops.history.verdict import add_verdict
from trinity_ops.publishing.summarize import summarize_checkpoint, summarize_training
from trinity_ops.results.manifest import REPORT
from trinity_ops.results.report import render_report
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.results.summary import Origin, RolloutResults, Summary, Verdict
from trinity_ops.rollouts.analysis import Analysis, added_up
from trinity_ops.run_folder import ROLLOUT_RUNS, RunFolder
from trinity_ops.store import Store, open_store

log = logging.getLogger(__name__)


def store_of(run: Run | CheckpointRun, given: str | None) -> Store:
    if not (url := given or run.store):
        raise OpsError("The run was configured without a store. Give one with --store.")
    return open_store(url)


def publish(run: Run | CheckpointRun, store: Store, origin: Mapping[str, str] | None = None) -> dict[str, Any]:
    summary = summarize_training(run) if isinstance(run, Run) else summarize_checkpoint(run)
    summary.origin, metrics = Origin(**origin) if origin else None, None
    if isinstance(run, Run):
        add_verdict(summary, store, run.path)
        metrics = json.loads(run.folder.training_metrics.read_bytes())
    return _write(summary, store, run.folder, metrics)


def publish_analysis(
    source: str, analyses: Mapping[str, Analysis], folder: RunFolder, store: Store, origin: Mapping[str, str] | None
) -> dict[str, Any]:
    summary = Summary(
        benchmark=ROLLOUT_RUNS,
        run=folder.path.name,
        origin=Origin(**origin) if origin else None,
        verdict=Verdict(status="new", headline=f"{source}: {added_up(analyses.values()).headline()}"),
        results=RolloutResults(source=source, analysis=dict(analyses)),
    )
    return _write(summary, store, folder)


def _write(summary: Summary, store: Store, folder: RunFolder, metrics: Any = None) -> dict[str, Any]:
    files: dict[str, Path | str] = {**folder.artifacts(), REPORT: render_report(summary, metrics)}
    # Read once, because a log that still grows would not match its digest.
    files |= {f"logs/{path.name}": path.read_text(errors="replace") for path in sorted(folder.logs.glob("*.log"))}
    stored = StoredRun(store, summary.benchmark, summary.run)
    log.info("Publishing %d files to %s", len(files), stored.locate())
    index.forget(store, stored.benchmark, stored.run)
    stored.write(summary, files, folder.receipts)
    index.record(store, night_of(summary))
    return {
        "benchmark": summary.benchmark,
        "run": summary.run,
        "location": stored.locate(),
        "report": stored.locate(REPORT),
        "verdict": summary.verdict.model_dump(include={"status", "headline", "stage"}),
    }
