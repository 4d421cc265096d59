"""A benchmark's series as the pages and the digest show them: with their broken nights, and their age."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median

from trinity_ops.records.run_folder import started_at
from trinity_ops.store.nights import RECENT_RUNS, nightly_series, nights_of
from trinity_ops.store.run_entry import RunEntry

LEAST_STALE_DAYS, MOST_STALE_DAYS = 3, 14
_ID_LENGTH = 12


@dataclass(frozen=True)
class Series:
    nights: list[RunEntry]  # oldest first, and never empty

    @property
    def latest(self) -> RunEntry:
        return self.nights[-1]

    @property
    def finished(self) -> list[RunEntry]:
        return [night for night in self.nights if night.comparison_key]

    @property
    def id(self) -> str:
        """Names the series in an address. Until a night has finished, its settings are unknown."""
        key = next((night.comparison_key for night in self.finished), None)
        return key[:_ID_LENGTH] if key else self.latest.dag_id

    @property
    def is_scheduled(self) -> bool:
        return any(night.purpose == "nightly" for night in self.nights)

    def is_stale(self, now: datetime) -> bool:
        """Whether the latest night is over twice as old as the nights are usually apart."""
        starts = [started_at(night.run) for night in self.nights[-RECENT_RUNS:]]
        gaps = [(later - earlier) / timedelta(days=1) for earlier, later in pairwise(starts)]
        days = 2 * median(gaps) if gaps else MOST_STALE_DAYS
        return now - starts[-1] > timedelta(days=min(max(days, LEAST_STALE_DAYS), MOST_STALE_DAYS))


def main_series(runs: Sequence[RunEntry]) -> Series | None:
    """Return the nightly series of one benchmark's runs, or None if no run can be a night.

    A broken run's settings are unknown. So it is a night only if it was scheduled, or if no run has finished.
    """
    own = nights_of(runs)
    scheduled = [run for run in own if run.purpose == "nightly"]
    has_finished = any(run.comparison_key for run in scheduled or own)
    finished = nightly_series(own) if has_finished else []
    if finished:
        broken = [run for run in scheduled if run.status == "broken" and run.run > finished[0].run]
    else:
        broken = [run for run in scheduled or own if run.status == "broken"]
    nights = sorted([*finished, *broken], key=lambda night: night.run)
    return Series(nights) if nights else None


def leading_series(runs: Sequence[RunEntry]) -> list[Series]:
    """Return the benchmark's nightly series, and then that of each other DAG that schedules it."""
    dag_ids = sorted({run.dag_id for run in runs if run.purpose == "nightly"})
    of_each_dag = [main_series([run for run in runs if run.dag_id == dag_id]) for dag_id in dag_ids]
    return _distinct([main_series(runs), *of_each_dag])


def every_series(runs: Sequence[RunEntry]) -> list[Series]:
    """Return the leading series, and then all others, of which the one that ran last comes first."""
    by_key: dict[str, list[RunEntry]] = {}
    for run in runs:
        if run.comparison_key:
            by_key.setdefault(run.comparison_key, []).append(run)
    others = [Series(nights) for nights in map(nights_of, by_key.values()) if nights]
    others.sort(key=lambda series: series.latest.run, reverse=True)
    return _distinct([*leading_series(runs), *others])


def age_of(run: RunEntry, now: datetime) -> str:
    """Say how long ago a run started, such as `3 weeks`."""
    age = max(now - started_at(run.run), timedelta())
    if age.days >= 14:
        return f"{age.days // 7} weeks"
    return f"{age.days} days" if age.days >= 2 else f"{age // timedelta(hours=1)} h"


def kind_of(run: RunEntry) -> str:
    """Say what a run that is not one of the nights was."""
    if run.purpose in ("experiment", "bisect"):
        return "experiment" if run.purpose == "experiment" else "bisection"
    if run.ran_other_code:
        return "other code"
    return "other schedule" if run.purpose == "nightly" else "manual"


def _distinct(found: Sequence[Series | None]) -> list[Series]:
    by_id: dict[str, Series] = {}
    for series in filter(None, found):
        by_id.setdefault(series.id, series)
    return list(by_id.values())
