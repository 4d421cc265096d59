"""The publish stage: a finished run gets its verdict, and its artifacts go to the store."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.files import absolute
from trinity_ops.config.run_plan import RunPlan
from trinity_ops.config.site import Retention
from trinity_ops.records.analysis import Analysis, save_analyses
from trinity_ops.records.run import Run
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.records.summary import Origin, Results, Summary
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.reports.run_report import stored_report
from trinity_ops.stages.publish.summarize import gather_results
from trinity_ops.stages.publish.tracker_results import send_to_trackers
from trinity_ops.store import index
from trinity_ops.store.backends import Store, open_store
from trinity_ops.store.folder import MARKER, MissingStore, is_disk_full
from trinity_ops.store.manifest import METRICS, MODEL, REPORT
from trinity_ops.store.masking import masked, masked_artifact, masked_copy
from trinity_ops.store.nights import reruns_of
from trinity_ops.store.retention import prune
from trinity_ops.store.run_entry import RunEntry, entry_of
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.store.upload import Content, write_run
from trinity_ops.verdict.decide import add_verdict, unjudged_verdict

log = logging.getLogger(__name__)


def store_of(run: Run, given: str | None = None) -> Store:
    if not (url := given or run.store):
        raise OpsError("The run was configured without a store. Give one with --store.")
    return open_store(url)


def publish(
    run: Run, store: Store, origin: Mapping[str, str] | None = None, keep: Retention | None = None
) -> dict[str, Any]:
    """Judge the run, and store it. If the disk is full, what `keep` does not cover is removed to make room."""
    _require_history(run, store)
    # Masked before it is judged, so that it has the series' key that later nights will read.
    results, folder = masked(gather_results(run)), run.folder
    summary = Summary(
        benchmark=run.plan.name,
        run=run.id,
        origin=Origin(**origin) if origin else None,
        verdict=unjudged_verdict(results),
        results=results,
        **run.plan.tags(),
    )
    stored = StoredRun(store, summary.benchmark, summary.run)
    metrics = TrainingMetrics.from_json(folder.training_metrics.read_bytes()) if results.training else None
    known = index.entries(store) if results.training else []
    if earlier := _published_with_the_same_scores(stored, results, known):
        summary = earlier.model_copy(update={"results": results})
    elif metrics:
        add_verdict(summary, run, metrics, store, known)

    summary.verdict = masked(summary.verdict)
    summary.comparison = summary.comparison and masked(summary.comparison)

    files = {**_contents(folder), REPORT: stored_report(summary, metrics, store, known)}
    log.info("Publishing %d files to %s", len(files), stored.locate())
    try:
        write_run(stored, summary, files, folder)
    except OSError as error:
        if not (is_disk_full(error) and keep and apply_retention(run, store, keep)):
            raise
        write_run(stored, summary, files, folder)
    send_to_trackers(folder, summary, stored.locate(REPORT))
    return {
        "benchmark": summary.benchmark,
        "run": summary.run,
        "location": stored.locate(),
        "report": stored.locate(REPORT),
        "verdict": summary.verdict.model_dump(include={"status", "headline", "stage"}),
    }


def _require_history(run: Run, store: Store) -> None:
    """Fail if the benchmark's earlier runs are out of reach: against none, even a collapse would be `new`."""
    if not store.is_marked():
        root = Path(store.locate(""))
        was_made_by_configure = run.store and absolute(run.store).resolve() == root.resolve()
        # A store from before the marker is known by its runs. A `broken` record may have been left on a mount point.
        if was_made_by_configure and not (root.is_dir() and any(e.status != "broken" for e in index.entries(store))):
            raise MissingStore(
                f"The store that the run was configured with is not at {root}. Mount it, and publish again. "
                f"To start a new store there, create the file {store.locate(MARKER)}."
            )
        store.check()
    store.folders(run.plan.name)  # the index only skips a benchmark that cannot be listed


def _contents(folder: RunFolder) -> dict[str, Content]:
    """Return the run folder's files to publish. Those that may quote a secret are masked on their way."""
    files: dict[str, Content] = {}
    for name, path in folder.artifacts().items():
        holds_no_text = name.startswith(MODEL) or name == METRICS
        files[name] = path if holds_no_text else partial(masked_artifact, folder, path)
    return files | {f"logs/{path.name}": partial(masked_copy, path) for path in sorted(folder.logs.glob("*.log"))}


def _published_with_the_same_scores(stored: StoredRun, results: Results, known: Sequence[RunEntry]) -> Summary | None:
    """Return this run's earlier summary, whose verdict stands: only its own reruns may change it."""
    try:
        earlier = stored.summary()
    except Transient:
        raise
    except OpsError as error:  # publishing again is how a damaged run is mended
        log.warning("Judging the run anew: %s", error)
        return None
    if not (earlier and results.evaluations and earlier.evaluations == results.evaluations):
        return None
    reruns = reruns_of(entry_of(earlier), known)
    return earlier if reruns.keys() <= earlier.verdict.reruns.keys() else None


def publish_analyses(
    plan: RunPlan, path: Path, analyses: dict[str, Analysis], store: str, origin: Mapping[str, str] | None
) -> dict[str, Any]:
    """Make a run of the analyses of a dump, in the folder `path`, and publish it."""
    run = Run(path=path, id=path.name, plan=plan, store=store)
    save_analyses(analyses, run.folder.analysis)
    run.save()
    (opened := store_of(run)).check()  # no `configure` has made it
    return publish(run, opened, origin)


def apply_retention(run: Run, store: Store, keep: Retention) -> bool:
    """Prune the older runs of this run's benchmark, and return whether anything went. A failure is only a warning."""
    if keep == Retention():
        return False
    if run.path.name != run.id:  # it was moved by hand, so the folders beside it may be the user's own copies
        keep = keep.model_copy(update={"run_folders": None})
    has_removed = False
    try:
        for place in prune(store, run.path.parent, keep, benchmark=run.plan.name, spare=run.id):
            log.info("Retention removed %s", place)
            has_removed = True
    except (OpsError, OSError) as error:
        log.warning("Retention stopped: %s", error)
    return has_removed
