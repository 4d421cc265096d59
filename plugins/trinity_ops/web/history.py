"""The overview of all benchmarks, and the history of one."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import Response

from trinity_ops.config.names import CHECKPOINT_RUNS, ROLLOUT_RUNS
from trinity_ops.records.run_folder import started_at
from trinity_ops.reports.charts import Point
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.run_entry import SPEEDS, RunEntry
from trinity_ops.web.pages import LoggedIn, html_page

TREND_RUNS, PAGE_RUNS, ONE_OFF_RUNS = 30, 60, 8

router = APIRouter()


def _points(request: Request, entries: list[RunEntry], value: Callable[[RunEntry], float | None]) -> list[Point]:
    root = request.scope["root_path"]
    return [
        Point(number, found, title=f"{entry.run}: {entry.status}", link=f"{root}/runs/{entry}")
        for number, entry in enumerate(entries)
        if (found := value(entry)) is not None
    ]


def _scores(request: Request, entries: list[RunEntry], *, intervals: bool) -> list[Point]:
    points = []
    for point in _points(request, entries, lambda entry: entry.score):
        entry = entries[int(point.x)]
        point = point._replace(tone=entry.status, title=f"{point.title}, {point.y:.1%}")
        points.append(point._replace(low=entry.low, high=entry.high) if intervals else point)
    return points


def _latest_settings(entries: list[RunEntry]) -> str | None:
    return next((entry.comparison_key for entry in reversed(entries) if entry.comparison_key), None)


def _speed(measure: str, entry: RunEntry) -> float | None:
    return entry.speeds[measure].tokens_per_second if measure in entry.speeds else None


@router.get("/")
def overview(request: Request, visitor: LoggedIn) -> Response:
    by_benchmark: dict[str, list[RunEntry]] = {}
    for entry in visitor.entries():
        by_benchmark.setdefault(entry.benchmark, []).append(entry)
    one_off = {name: by_benchmark.pop(name, [])[::-1][:ONE_OFF_RUNS] for name in (CHECKPOINT_RUNS, ROLLOUT_RUNS)}
    cards = []
    for _, entries in sorted(by_benchmark.items()):
        key = _latest_settings(entries)
        comparable = [entry for entry in entries if entry.comparison_key == key][-TREND_RUNS:]
        cards.append((entries[-1], _scores(request, comparable, intervals=False)))
    return html_page(request, "overview", cards=cards, one_off=one_off)


@router.get("/benchmarks/{benchmark}")
def history(request: Request, visitor: LoggedIn, benchmark: str, page: Annotated[int, Query(ge=0)] = 0) -> Response:
    if not (every := [entry for entry in visitor.entries() if entry.benchmark == benchmark]):
        raise HTTPException(404, "There is no run of this benchmark that you may read.")
    entries = every[::-1][page * PAGE_RUNS :][:PAGE_RUNS][::-1]
    key = _latest_settings(entries)
    plotted = [entry for entry in entries if entry.comparison_key == key]
    speeds = {name: _points(request, plotted, partial(_speed, name)) for name in SPEEDS}
    return html_page(
        request,
        "history",
        benchmark=benchmark,
        entries=entries[::-1],
        key=key,
        dates=[f"{started_at(entry.run):%-d %b}" for entry in plotted],
        scores={
            "trained": _scores(request, plotted, intervals=True),
            "base model": _points(request, plotted, lambda entry: entry.base_score),
        },
        speeds=speeds,
        pinned=read_policy(visitor.store, benchmark).pinned,
        page=page,
        more=len(every) > (page + 1) * PAGE_RUNS,
    )
