"""Runs that have no result yet, as their jobs report them to the store."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from fastapi import Request

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import json_digest
from trinity_ops.config.code import describe_code
from trinity_ops.config.names import dag_id_of
from trinity_ops.config.site import load_site
from trinity_ops.records.live import LiveStatus
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.reports.curves import Band, baseline_band, curves_data
from trinity_ops.store import live
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.trinity_adapter.metrics import REWARD
from trinity_ops.verdict.unfinished import expected_of
from trinity_ops.web.access import Visitor

LISTED_FOR = timedelta(days=1)  # after a run's last heartbeat
RERUN_HIDES_REPORT_FOR = timedelta(minutes=15)  # likewise
CARD_METRICS = (REWARD,)


@dataclass
class LiveRun:
    """All that a page shows of a running run."""

    status: LiveStatus
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    baseline: list[str] = field(default_factory=list)
    usual_seconds: dict[str, float] = field(default_factory=dict)  # by stage, on the series' latest night
    curves: dict[str, Any] = field(default_factory=lambda: curves_data(TrainingMetrics()))
    band: Band = field(default_factory=Band)
    skipped: list[str] = field(default_factory=list)

    @property
    def state(self) -> str:
        return self.status.state_at(self.now)

    @property
    def silent_seconds(self) -> float:
        return max((self.now - self.status.updated).total_seconds(), 0)

    @property
    def seconds_left(self) -> float | None:
        return self.status.seconds_left(self.usual_seconds, self.now)

    @property
    def awaited_pool(self) -> str | None:
        """The site's pool for training, if that is the next stage. Until it has a slot, the run has no job."""
        return load_site().training_pool if (self.status.stage, self.state) == ("configure", "finished") else None

    @property
    def has_curves(self) -> bool:
        return bool(self.curves["values"])

    @property
    def code(self) -> str:
        return describe_code(self.status.code)

    @property
    def page_id(self) -> str:
        """This changes when a refresh is not enough, and the page must be loaded anew."""
        return json_digest([self.status.run, self.baseline, self.has_curves])[:12]


@dataclass
class Running:
    runs: list[LiveRun]
    skipped: list[str]

    @property
    def page_id(self) -> str:
        return json_digest([run.page_id for run in self.runs])[:12]


def running_runs(request: Request, visitor: Visitor, entries: Sequence[RunEntry]) -> Running:
    """Return the running runs that the visitor may read, for `live.running`. `entries` are the visitor's."""
    recently = datetime.now(UTC) - LISTED_FOR
    statuses, skipped = live_statuses(visitor, entries, lambda status: status.updated > recently)
    return Running([live_run(request, visitor, entries, status, only=CARD_METRICS) for status in statuses], skipped)


def live_statuses(
    visitor: Visitor, entries: Sequence[RunEntry], is_wanted: Callable[[LiveStatus], bool]
) -> tuple[list[LiveStatus], list[str]]:
    """Return the current statuses that the visitor may read, and what is wrong with those that cannot be read."""
    try:
        records = live.records(visitor.store)
    except (OpsError, OSError) as error:
        return [], [f"The running runs: {error}"]
    published = {(entry.benchmark, entry.run): entry.published for entry in entries}
    statuses, skipped = [], []
    for record in records:
        try:
            status = record.status()
        except (OpsError, OSError) as error:
            if visitor.may_read(dag_id_of(record.benchmark)):
                skipped.append(str(error))
            continue
        if not (status and is_wanted(status) and visitor.may_read(status.dag_id)):
            continue
        if (result := published.get((status.benchmark, status.run))) is None or _is_rerun(status, result):
            statuses.append(status)
    return statuses, skipped


def _is_rerun(status: LiveStatus, published: datetime) -> bool:
    """Whether a published run is running again. A job that is being stopped may also write after the verdict."""
    return published < status.started and datetime.now(UTC) - status.updated < RERUN_HIDES_REPORT_FOR


def live_run(
    request: Request,
    visitor: Visitor,
    entries: Sequence[RunEntry],
    status: LiveStatus,
    only: Collection[str] | None = None,
) -> LiveRun:
    """Add the curves and the baseline to a status. `only` names the metrics to read, where not all are shown."""
    run = LiveRun(status)
    try:
        metrics, run.skipped = live.LiveRecord(visitor.store, status.benchmark, status.run).metrics(status)
        run.curves = curves_data(metrics, only)
    except OpsError as error:
        run.skipped.append(f"The metrics: {error}")
    try:
        run.baseline, run.usual_seconds = expected_of(status, visitor.store, entries)
    except (OpsError, OSError) as error:
        run.skipped.append(f"The baseline: {error}")
    if run.has_curves and "X-Refresh" not in request.headers:  # a page keeps its band, which is most of its size
        run.band = baseline_band(visitor.store, status.benchmark, run.baseline, entries, only)
    return run
