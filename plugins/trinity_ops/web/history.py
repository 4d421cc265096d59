"""The history of one benchmark: its nightly series first, or another series, or all its runs."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import Response

from trinity_ops.config.code import describe_code
from trinity_ops.config.names import BISECT_DAG, ROLLOUT_RUNS
from trinity_ops.records.run_folder import started_at
from trinity_ops.store.baseline_policy import BaselinePolicy, Decision, read_policy
from trinity_ops.store.run_entry import SPEEDS, RunEntry
from trinity_ops.store.series import Series, age_of, every_series, kind_of
from trinity_ops.verdict.baseline import differing_parts
from trinity_ops.verdict.pins import current_baseline
from trinity_ops.verdict.shifts import MIN_NIGHTS
from trinity_ops.web.offers import offer_for_series
from trinity_ops.web.overview import ONE_OFF
from trinity_ops.web.pages import LoggedIn, html_page
from trinity_ops.web.side_files import noting_damage
from trinity_ops.web.trends import base_points, score_points, speed_points

PAGE_RUNS, OTHER_RUNS = 60, 8
ALL_RUNS = "all"  # in place of a series' id
_NOT_SETTINGS = ("seed", "group", "label")

router = APIRouter()


class Change(NamedTuple):
    """A pin or a reset."""

    is_pin: bool
    night: RunEntry
    decision: Decision | None


@dataclass(frozen=True)
class Baseline:
    nights: list[RunEntry]
    pinned: list[str]
    changes: list[Change]  # newest first

    @property
    def missing(self) -> int:
        return max(MIN_NIGHTS - len(self.nights), 0)


@router.get("/benchmarks/{benchmark}")
def history(
    request: Request,
    visitor: LoggedIn,
    benchmark: str,
    series_id: Annotated[str, Query(alias="series")] = "",
    page: Annotated[int, Query(ge=0)] = 0,
    before: str = "",
    after: str = "",
    bisection: str = "",
) -> Response:
    """`before` and `after` are the runs chosen so far for a comparison, perhaps on another page."""
    if not (runs := [entry for entry in visitor.entries() if entry.benchmark == benchmark]):
        raise HTTPException(404, "There is no run of this benchmark that you may read.")
    every = [] if benchmark in ONE_OFF else every_series(runs)
    series = _chosen_series(every, series_id)
    listed = (series.nights if series else runs)[::-1]
    if not (entries := listed[page * PAGE_RUNS :][:PAGE_RUNS]):
        raise HTTPException(404, "The history has no such page.")
    nights = {night.run for night in (series.nights if series else every[0].nights if every else [])}
    others = [run for run in reversed(runs) if run.run not in nights] if series and not page else []
    scored = [run for run in runs if run.status != "broken" and benchmark != ROLLOUT_RUNS]
    comparable = {str(run) for run in scored}
    if not (before or after):
        newest = [str(run) for run in entries if str(run) in comparable]
        after, before, *_ = [*newest, "", ""]
    shown = [*entries, *others[:OTHER_RUNS]]

    unread, baseline, now = list[str](), None, datetime.now(UTC)
    if series and series.finished:
        with noting_damage(unread):
            baseline = _baseline(series, read_policy(visitor.store, benchmark))
    return html_page(
        request,
        "history",
        benchmark=benchmark,
        series=series,
        choices={each.id: _name_of(each, every[0]) for each in every} | {ALL_RUNS: f"All runs ({len(runs):,})"},
        stale_age=age_of(series.latest, now) if series and series.is_stale(now) else None,
        entries=entries,
        others=others[:OTHER_RUNS],
        more_others=max(len(others) - OTHER_RUNS, 0),
        kinds={run.run: kind_of(run) for run in runs if every and run.run not in nights},
        comparable=comparable,
        chosen={"before": before, "after": after},
        chosen_elsewhere=[run for run in scored if str(run) in (before, after) and run not in shown],
        baseline=baseline,
        offer=offer_for_series(visitor, series, unread) if series else None,
        bisection={"dag_id": BISECT_DAG, "run_id": bisection} if bisection else None,
        unread=unread,
        page=page,
        more=len(listed) > (page + 1) * PAGE_RUNS,
        describe_code=describe_code,
        **_charts(request.scope["root_path"], entries[::-1] if series else []),
    )


def _chosen_series(every: list[Series], series_id: str) -> Series | None:
    """Return None for all runs."""
    if series_id == ALL_RUNS or not (every or series_id):
        return None
    for series in every:
        if series_id in ("", series.id):
            return series
    raise HTTPException(404, "This benchmark has no such series.")


def _name_of(series: Series, main: Series) -> str:
    """Name a series by what sets it apart from the main one."""
    extent = f"({len(series.nights):,}, to {started_at(series.latest.run):%-d %b %Y})"
    if series is main:
        return f"{'Nightly' if series.is_scheduled else 'Usual settings'} {extent}"
    if not (series.finished and main.finished):
        return f"From {series.latest.dag_id} {extent}"
    own, usual = series.finished[-1], main.finished[-1]
    names = [name for name in own.options | usual.options if name not in _NOT_SETTINGS]
    options = [
        f"{name}={own.options.get(name, 'default')}"
        for name in names
        if own.options.get(name) != usual.options.get(name)
    ]
    parts = differing_parts(usual, own)
    return f"{', '.join(options) or 'Other ' + ', '.join(parts):.80} {extent}"


def _baseline(series: Series, policy: BaselinePolicy) -> Baseline:
    nights = {night.run: night for night in series.finished}
    changes = [Change(True, nights[pin.run], pin.decision) for pin in policy.pins if pin.run in nights]
    for reset in policy.resets:
        accepted = [
            night for run, night in nights.items() if run in reset.runs or (not reset.runs and run >= reset.since)
        ]
        if accepted:
            changes.append(Change(False, accepted[0], reset.decision))
    changes.sort(key=lambda change: change.decision.at if change.decision else started_at(change.night.run))
    pinned = [run for run in policy.pinned if run in nights]
    return Baseline(current_baseline(series.finished, policy), pinned, changes[::-1])


def _charts(root: str, nights: list[RunEntry]) -> dict[str, Any]:
    plotted = [night for night in nights if night.comparison_key]
    return {
        "dates": [f"{started_at(night.run):%-d %b}" for night in plotted],
        "scores": {"trained": score_points(root, plotted, intervals=True), "base model": base_points(root, plotted)},
        "speeds": {measure: speed_points(root, plotted, measure) for measure in SPEEDS},
    }
