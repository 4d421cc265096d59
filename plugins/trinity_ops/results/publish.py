"""The publish stage: a finished run's artifacts go to the store."""

import json
import logging
from itertools import islice
from pathlib import Path
from typing import Any

from trinity_ops.config.run import Run
from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError
from trinity_ops.results.report import render_report
from trinity_ops.results.stored_run import REPORT, StoredRun
from trinity_ops.results.summarize import summarize
from trinity_ops.rollouts.readers import read_episodes
from trinity_ops.run_folder import RunFolder
from trinity_ops.store import open_store

log = logging.getLogger(__name__)

DISPUTES_SHOWN = 10


def publish(run: Run, store: str | None = None) -> dict[str, Any]:
    """`store` defaults to the one that the run was configured with."""
    if not (store := store or run.store):
        raise OpsError("The run was configured without a store. Give one with --store.")
    folder = run.folder
    summary = summarize(run)
    artifacts = [folder.trinity_config, folder.training_metrics, folder.training_episodes]
    for directory in (folder.model, folder.evaluation):
        artifacts += sorted(path for path in directory.iterdir() if path.is_file())
    files: dict[str, Path | str] = {str(path.relative_to(folder.path)): path for path in artifacts}
    # Read once, because a log that still grows would not match its digest.
    files |= {f"logs/{path.name}": path.read_text(errors="replace") for path in sorted(folder.logs.glob("*.log"))}
    files[REPORT] = render_report(summary, json.loads(folder.training_metrics.read_bytes()), _disputed(folder))

    stored = StoredRun(open_store(store), summary.benchmark, summary.run)
    log.info("Publishing %d files to %s", len(files), stored.locate())
    stored.write(summary, files)
    return {"location": stored.locate(), "report": stored.locate(REPORT), "verdict": summary.verdict.model_dump()}


def _disputed(folder: RunFolder) -> dict[str, list[Episode]]:
    """For each model, the first few episodes on which the training reward and the verifier disagree."""
    return {
        path.stem: list(islice((episode for episode in read_episodes(path)[1] if episode.disputed), DISPUTES_SHOWN))
        for path in sorted(folder.evaluation.glob("*.jsonl"))
    }
