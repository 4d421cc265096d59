"""Which actions a page offers its visitor, and the nights that their forms start on."""

from dataclasses import dataclass

from trinity_ops.airflow_internals import dag_state
from trinity_ops.config.names import BISECT_DAG
from trinity_ops.records.summary import Summary
from trinity_ops.store.run_entry import UNHEALTHY, RunEntry, dag_of
from trinity_ops.store.series import Series, every_series
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.verdict.commits import regressed_since
from trinity_ops.web.access import Visitor
from trinity_ops.web.side_files import noting_damage

NIGHTS_OFFERED = 90  # in a form's list. An older night has the forms on its own page


@dataclass(frozen=True)
class Bisection:
    nights: list[RunEntry]  # those with code under test, oldest first
    good: RunEntry
    bad: RunEntry


@dataclass(frozen=True)
class Offer:
    """What the macro `forms` of `actions.html` shows."""

    benchmark: str
    nights: list[RunEntry]  # that can be pinned or accepted, oldest first
    to_pin: RunEntry | None
    to_accept: RunEntry | None
    bisection: Bisection | None


def offer_for_series(visitor: Visitor, series: Series, unread: list[str]) -> Offer | None:
    """Start the forms on the night on which the trouble began, and on the last healthy one before it."""
    if not visitor.may_edit(series.latest.dag_id):
        return None
    nights = series.nights[-NIGHTS_OFFERED:]
    finished = [night for night in nights if night.comparison_key]
    if finished and finished[-1].status == "regressed":
        summary = None
        with noting_damage(unread):
            summary = StoredRun(visitor.store, finished[-1].benchmark, finished[-1].run).summary()
        first_bad = _first_bad(finished, summary)
    else:
        first_bad = _first_bad(nights, None)
    earlier = [night for night in finished if night.run < first_bad.run]
    to_pin = _last_healthy(earlier if series.latest.status in UNHEALTHY else finished)
    to_accept = first_bad if first_bad in finished else to_pin
    return Offer(series.latest.benchmark, finished, to_pin, to_accept, _bisection(visitor, nights, first_bad))


def offer_for_run(visitor: Visitor, stored: StoredRun, summary: Summary, unread: list[str]) -> Offer | None:
    """Offer the actions on one run, if it is a night."""
    if not visitor.may_edit(dag_of(summary)):
        return None
    runs = []
    with noting_damage(unread):
        runs = [entry for entry in visitor.entries() if entry.benchmark == stored.benchmark]
    for series in every_series(runs):
        nights = [night for night in series.nights if night.run <= stored.run][-NIGHTS_OFFERED:]
        if nights and (night := nights[-1]).run == stored.run:
            to_accept = night if night.comparison_key else None
            bisection = _bisection(visitor, nights, _first_bad(nights, summary))
            return Offer(stored.benchmark, [night], _last_healthy([night]), to_accept, bisection)
    return None


def _first_bad(nights: list[RunEntry], latest: Summary | None) -> RunEntry:
    """Return the night on which the latest night's trouble began, or that night itself if it has none.

    A small drop turns red only after some nights, so the verdict may name one that was steady at the time.
    """
    healthy = _last_healthy(nights)
    unhealthy = [night.run for night in nights if not healthy or night.run > healthy.run]
    first_lower = regressed_since(latest.verdict) if latest else None
    began = first_lower or min(unhealthy, default=nights[-1].run)
    return next(night for night in nights if night.run >= began)


def _last_healthy(nights: list[RunEntry]) -> RunEntry | None:
    return next((night for night in reversed(nights) if night.status not in UNHEALTHY), None)


def _bisection(visitor: Visitor, nights: list[RunEntry], bad: RunEntry) -> Bisection | None:
    with_code = [night for night in nights if night.code]
    good = _last_healthy([night for night in with_code if night.run < bad.run])
    if good and bad.code and visitor.may_trigger(BISECT_DAG) and dag_state(BISECT_DAG) != "missing":
        return Bisection(with_code, good, bad)
    return None
