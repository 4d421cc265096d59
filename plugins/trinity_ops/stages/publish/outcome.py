"""Record a run's outcome, whatever became of its stages."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import NamedTuple

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.secrets import mask
from trinity_ops.config.run_plan import RunTags
from trinity_ops.records.summary import Origin, Summary
from trinity_ops.records.verdict import Diagnosis, Verdict
from trinity_ops.store import index, live, unpublished
from trinity_ops.store.manifest import LOGS, METRICS, SUMMARY
from trinity_ops.store.run_entry import RunEntry, entry_of
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.store.upload import finish_commit, write_run
from trinity_ops.verdict.commits import commits_since_healthy
from trinity_ops.verdict.unfinished import expected_of

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    stage: str
    cause: str
    was_stopped: bool = False

    @property
    def headline(self) -> str:
        if self.was_stopped:
            return f"stopped during {self.stage}: {self.cause}"
        return f"{self.stage} failed: {self.cause}"


def record_outcome(
    stored: StoredRun,
    failure: Failure | None,
    origin: Origin | None = None,
    tags: RunTags | None = None,
) -> Summary:
    """Return the published summary, or else store a `broken` one. A run that has or had results is never replaced."""
    summary, record = stored.summary(), live.LiveRecord(stored.store, stored.benchmark, stored.run)
    if summary and summary.results:
        finish_commit(stored)
        index.record(stored.store, entry_of(summary))
        live.clean_up(record)
        if failure:  # a clean-up that failed, or a rerun
            raise OpsError(f"The run's published result in {stored.locate()} is left as it was.")
        return summary
    if summary is None and _had_results(stored):
        raise OpsError(f"The run in {stored.locate()} has lost its manifest, and is left as it was. Publish it again.")
    failure = failure or Failure("publish", f"Nothing is in {stored.locate()}. Do Airflow and Ray see one store?")
    known = cache(partial(index.entries, stored.store))  # read at most once, and only if it is needed
    remains = _left_by_the_jobs(record, known) or _kept_earlier(stored, summary)
    verdict = Verdict(status="broken", stage=failure.stage, headline=mask(failure.headline))
    verdict.diagnoses, verdict.baseline = remains.diagnoses, remains.baseline
    summary = Summary(
        benchmark=stored.benchmark, run=stored.run, origin=origin, verdict=verdict, **(tags or RunTags()).tags()
    )
    if summary.pinned_code():
        with _skipping_damage():
            summary.code_changes = commits_since_healthy(summary, known())
    write_run(stored, summary, remains.files)
    if failure.stage != "publish":  # its retry needs them, whereas another evaluation sends them ahead again
        try:
            unpublished.remove_weights(stored)
        except (OpsError, OSError) as error:
            log.warning("The weights that were sent ahead are left to retention: %s", error)
    return summary


class _Remains(NamedTuple):
    """What a broken run keeps."""

    files: dict[str, str]  # its metrics and the ends of its logs, by their names in the run
    diagnoses: list[Diagnosis]
    baseline: list[str]  # for the band behind its curves


def _left_by_the_jobs(record: live.LiveRecord, known: Callable[[], list[RunEntry]]) -> _Remains | None:
    files, diagnoses, baseline = {}, [], []
    with _skipping_damage():
        files = {LOGS + name: mask(text) for name, text in record.logs().items()}
    with _skipping_damage():
        if status := record.status():
            diagnoses = status.diagnoses
            metrics, skipped = record.metrics(status)
            for reason in skipped:
                log.warning("Skipped: %s", reason)
            if metrics.names():
                files[METRICS] = metrics.to_json()
                baseline = expected_of(status, record.store, known()).baseline
    return _Remains(files, diagnoses, baseline) if files else None


def _kept_earlier(stored: StoredRun, earlier: Summary | None) -> _Remains:
    """Return what an earlier `broken` record has, for when no job has run since."""
    if not (earlier and (manifest := stored.manifest())):
        return _Remains({}, [], [])
    files = {}
    for name in manifest.files.keys() - {SUMMARY}:
        with _skipping_damage():
            files[name] = stored.read(name, manifest).decode()
    return _Remains(files, earlier.verdict.diagnoses, earlier.verdict.baseline)


@contextmanager
def _skipping_damage() -> Iterator[None]:
    """Keep a damaged file from costing the run its `broken` record. A transient failure is left to the retry."""
    try:
        yield
    except Transient:
        raise
    except (OpsError, OSError) as error:
        log.warning("Skipped: %s", error)


def _had_results(stored: StoredRun) -> bool:
    """Whether a run without a manifest has a summary, and one that is not plainly a `broken` record."""
    if (data := stored.store.read(stored.key(SUMMARY))) is None:
        return False
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return json.loads(data)["results"] is not None
    return True
