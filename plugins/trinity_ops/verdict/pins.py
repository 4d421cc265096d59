"""`baseline pin` and `baseline reset`: the user's say in what a series is judged against."""

import getpass
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime

import msgspec

from trinity_ops.base.errors import OpsError, printable
from trinity_ops.store.backends import Store
from trinity_ops.store.baseline_policy import (
    BaselinePolicy,
    DamagedPolicy,
    Decision,
    Pin,
    Reset,
    read_policy,
    write_policy,
)
from trinity_ops.store.lock import locked
from trinity_ops.store.nights import nightly_series, nights_of
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.verdict.baseline import history_of, last_reset
from trinity_ops.verdict.judging import read_score
from trinity_ops.verdict.shifts import DOWN

MAX_REASON_LENGTH = 500


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user that has no name
        return f"uid {os.getuid()}"


def decision_by(user: str, reason: str = "") -> Decision:
    if len(reason) > MAX_REASON_LENGTH:
        raise OpsError(f"The reason has {len(reason):,} characters. Keep it to {MAX_REASON_LENGTH}.")
    return Decision(user, datetime.now(UTC), printable(reason).strip())


def current_baseline(series: Sequence[RunEntry], policy: BaselinePolicy) -> list[RunEntry]:
    """Return the nights that the series' next score will be judged against."""
    reading = read_score(series[-1], history_of(series, policy), joins=False)
    counted = {night.run for night in reading.baseline}
    return [night for night in series if night.run in counted]


def latest_night(runs: Sequence[RunEntry]) -> RunEntry:
    """Return the latest night of a benchmark's nightly series, whatever else has run since."""
    if not (nights := nightly_series(runs)):
        raise OpsError("No run of this benchmark has trained and finished, so it has no baseline yet.")
    return nights[-1]


def pin(store: Store, runs: Sequence[RunEntry], last: RunEntry, decision: Decision | None = None) -> list[RunEntry]:
    """Fix the baseline at the healthy nights up to `last`, and return them. The pins of other series stay."""
    series = _series_of(last, runs)
    with _one_at_a_time(store, last.benchmark):
        policy = _without_pins(read_policy(store, last.benchmark), series)
        reset = last_reset(series, policy)
        before = history_of(series, policy).before(last.run)
        reading = read_score(last, before)
        has_regressed = last.is_below_base or bool(reading.shift and reading.shift.direction == DOWN)
        if last.run < reset.since or (has_regressed and last.run > reset.accepted_until):
            raise OpsError(
                f"{last} regressed, or came before the last reset. Pin another run, or reset to accept this one."
            )
        chosen = {last.run, *(night.run for night in reading.baseline)}
        policy.pinned = sorted({*policy.pinned, *chosen})
        if decision:
            policy.pins.append(Pin(last.run, decision))
        write_policy(store, last.benchmark, policy)
    return [run for run in series if run.run in chosen]


def reset(store: Store, runs: Sequence[RunEntry], first: RunEntry, decision: Decision | None = None) -> list[RunEntry]:
    """Accept a change: the series' baseline starts again at `first`. Return the nights since, which all count."""
    series = _series_of(first, runs)
    accepted = [night for night in nights_of(series) if night.run >= first.run]
    names = [night.run for night in accepted]
    with _one_at_a_time(store, first.benchmark):
        try:
            policy = _without_pins(read_policy(store, first.benchmark), series)
        except DamagedPolicy:  # this is the way to mend it
            policy = BaselinePolicy()
        policy.resets.append(Reset(since=names[0], accepted_until=names[-1], runs=names, decision=decision))
        write_policy(store, first.benchmark, policy)
    return accepted


def _one_at_a_time(store: Store, benchmark: str) -> AbstractContextManager[None]:
    """Lock the benchmark's policy. Each change reads it and writes it whole, so two at once would lose one."""
    return locked(store, f"{benchmark}/baseline.lock")


def _series_of(night: RunEntry, runs: Sequence[RunEntry]) -> list[RunEntry]:
    if night.comparison_key is None:
        raise OpsError(f"{night} is broken or trained nothing, so it cannot be part of a baseline.")
    series = [run for run in runs if run.comparison_key == night.comparison_key]
    if night not in nights_of(series):
        raise OpsError(f"{night} is an experiment or comes from another DAG, so it cannot be part of a baseline.")
    return series


def _without_pins(policy: BaselinePolicy, series: Sequence[RunEntry]) -> BaselinePolicy:
    own = {run.run for run in series}
    return msgspec.structs.replace(policy, pinned=[run for run in policy.pinned if run not in own])
