"""The overview: each benchmark's latest night."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from trinity_ops.config.code import describe_code
from trinity_ops.config.names import CHECKPOINT_RUNS, ROLLOUT_RUNS
from trinity_ops.reports.charts import Point
from trinity_ops.store.backends import Store
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.series import Series, age_of, kind_of, leading_series
from trinity_ops.verdict.baseline import last_reset
from trinity_ops.web.live import running_runs
from trinity_ops.web.pages import LoggedIn, html_page
from trinity_ops.web.side_files import noting_damage
from trinity_ops.web.trends import score_points

TREND_NIGHTS, ONE_OFF_RUNS = 30, 8
ONE_OFF = (CHECKPOINT_RUNS, ROLLOUT_RUNS)  # their runs belong to no series

router = APIRouter()


@dataclass(frozen=True)
class Card:
    series: Series
    is_main: bool  # and not that of another DAG that schedules the benchmark too
    trend: list[Point]
    age: str
    is_stale: bool
    is_accepted: bool
    later: list[RunEntry]  # the runs since the latest night


@router.get("/")
def overview(request: Request, visitor: LoggedIn) -> Response:
    by_benchmark: dict[str, list[RunEntry]] = {}
    known = visitor.entries()
    for entry in known:
        by_benchmark.setdefault(entry.benchmark, []).append(entry)
    now, unread = datetime.now(UTC), list[str]()
    cards, tables = [], {}
    for benchmark, runs in sorted(by_benchmark.items()):
        leading = [] if benchmark in ONE_OFF else leading_series(runs)
        if not leading:
            tables[benchmark] = runs[::-1][:ONE_OFF_RUNS]
        for series in leading:
            is_main = series is leading[0]
            card = Card(
                series,
                is_main,
                trend=score_points(request.scope["root_path"], series.finished[-TREND_NIGHTS:], intervals=False),
                age=age_of(series.latest, now),
                is_stale=series.is_stale(now),
                is_accepted=_is_accepted(visitor.store, series, unread),
                later=[run for run in runs if run.run > series.latest.run and is_main],
            )
            cards.append(card)
    values: dict[str, Any] = {
        "cards": cards,
        "tables": tables,
        "unread": unread,
        "running": running_runs(request, visitor, known),
    }
    return html_page(request, "overview", describe_code=describe_code, kind_of=kind_of, **values)


def _is_accepted(store: Store, series: Series, unread: list[str]) -> bool:
    """Whether the latest night regressed, and someone has accepted that since."""
    if series.latest.status == "regressed":
        with noting_damage(unread):
            reset = last_reset(series.finished, read_policy(store, series.latest.benchmark))
            return reset.since <= series.latest.run <= reset.accepted_until
    return False
