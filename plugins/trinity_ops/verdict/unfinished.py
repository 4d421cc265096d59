"""Find the series of a run that has no scores yet, or never got any."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec

from trinity_ops.records.live import LiveStatus
from trinity_ops.store.backends import Store
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.verdict.judging import judge


class Expected(NamedTuple):
    baseline: list[str]  # the nights that the run would be judged against
    stage_seconds: dict[str, float]  # of the series' latest run


def expected_of(status: LiveStatus, store: Store, entries: Sequence[RunEntry]) -> Expected:
    """Take the run's series to be that of the latest among `entries` with its settings, data and base model's path."""
    earlier = [e for e in entries if e.benchmark == status.benchmark and e.run < status.run and e.comparison_key]
    alike = [e for e in earlier if status.series_parts and status.series_parts.items() <= e.comparison_parts.items()]
    latest_by_series = {entry.comparison_key: entry for entry in alike}
    for latest in sorted(latest_by_series.values(), key=lambda entry: entry.run, reverse=True):
        base_model, seconds = _source_and_times(StoredRun(store, latest.benchmark, latest.run), latest.published)
        if base_model == status.base_model:
            tonight = msgspec.structs.replace(latest, run=status.run, purpose=status.purpose, dag_id=status.dag_id)
            return Expected(judge(tonight, earlier, read_policy(store, status.benchmark)).baseline, seconds)
    return Expected([], {})


@lru_cache(maxsize=64)
def _source_and_times(stored: StoredRun, _published: datetime) -> tuple[str | None, dict[str, float]]:
    summary = stored.summary()
    return (summary.results.source, summary.results.stage_seconds) if summary and summary.results else (None, {})
