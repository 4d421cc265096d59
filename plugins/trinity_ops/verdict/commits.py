"""When a regression began, and which commits came between the last healthy night and a run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trinity_ops.config.code import Code, short_pin
from trinity_ops.records.summary import Summary
from trinity_ops.records.verdict import Verdict
from trinity_ops.store.nights import may_be_night, nightly_series
from trinity_ops.store.run_entry import UNHEALTHY, RunEntry, entry_of

COMMITS_LISTED = 30


class Onset(NamedTuple):
    """The nights around the start of a regression, each oldest first."""

    healthy: list[RunEntry]
    bad: list[RunEntry]  # never empty: the run itself is the last


def regressed_since(verdict: Verdict) -> str | None:
    """Return the earliest run from which the score or a speed has been lower, if any has."""
    return min((check.since for check in verdict.checks if check.status == "regressed" and check.since), default=None)


def onset_of(summary: Summary, known: Sequence[RunEntry]) -> Onset:
    """Split the nights up to a run. Those that only later proved to be lower are bad, whatever their verdicts said."""
    run = entry_of(summary)
    nights = _nights_before(run, known)
    first_lower = regressed_since(summary.verdict)
    since = first_lower or run.run
    if not first_lower and run.status in UNHEALTHY:
        for night in reversed(nights):
            if (night.status, night.stage) == (run.status, run.stage):
                since = night.run
            elif night.status != "broken":  # a night that broke otherwise tells nothing either way
                break
    healthy = [night for night in nights if night.run < since and night.status not in UNHEALTHY]
    alike = [night for night in nights if night.stage == run.stage]
    return Onset(healthy, [*(night for night in alike if night.run >= since), run])


def _nights_before(run: RunEntry, known: Sequence[RunEntry]) -> list[RunEntry]:
    """A broken night has no series, so it is known by its DAG and its purpose."""
    earlier = [each for each in known if each.benchmark == run.benchmark and each.run < run.run]
    nights = [each for each in earlier if may_be_night(each) and each.dag_id == run.dag_id]
    key = run.comparison_key or next((night.comparison_key for night in nightly_series(nights)), None)
    return [
        night
        for night in nights
        if (night.purpose == run.purpose if night.status == "broken" else night.comparison_key == key)
    ]


def commits_since_healthy(summary: Summary, known: Sequence[RunEntry]) -> list[str]:
    """Return lines that list how the code under test has changed, for a run that regressed or broke."""
    if summary.verdict.status not in UNHEALTHY or not summary.pinned_code():
        return []
    if not (healthy := onset_of(summary, known).healthy):
        return []
    last = healthy[-1]
    changes = [line for name, code in summary.code.items() for line in _changes(name, last.code.get(name), code)]
    return [f"Since the last healthy night, {last.run}:", *changes]


def _changes(name: str, before: str | None, code: Code) -> Iterator[str]:
    if not code.pinned:
        return
    if before == code.pinned:
        yield f"{name} is unchanged, at {short_pin(before)}"
        return
    change = f"{name} went from {short_pin(before) if before else 'an unrecorded version'} to {short_pin(code.pinned)}"
    recent = [commit.id for commit in code.history]
    if before in recent:
        count = recent.index(str(before))
        yield f"{change}, in {count} commit(s):"
        yield from (f"  {commit}" for commit in code.history[: min(count, COMMITS_LISTED)])
        if count > COMMITS_LISTED:
            yield f"  and {count - COMMITS_LISTED} earlier ones"
    elif before and recent:
        yield f"{change}. The first is not among the last {len(recent)} commits that led to the second"
    else:
        yield change
