"""Which of a series' runs count towards its baseline, and from when."""

from collections.abc import Sequence
from typing import NamedTuple

from trinity_ops.store.baseline_policy import BaselinePolicy, Reset
from trinity_ops.store.nights import nights_of
from trinity_ops.store.run_entry import RunEntry


class History(NamedTuple):
    """A series' nights since its last reset, in three stretches, each oldest first."""

    pinned: list[RunEntry]
    accepted: list[RunEntry]  # by that reset, so they count whatever their scores
    judged: list[RunEntry]

    @property
    def nights(self) -> list[RunEntry]:
        return [*self.pinned, *self.accepted, *self.judged]

    def before(self, run: str) -> "History":
        return History(*([night for night in stretch if night.run < run] for stretch in self))


def joins_series(run: RunEntry, series: Sequence[RunEntry]) -> bool:
    """Whether `run` is one of the series' nights. Any other run is judged against them, and leaves no trace."""
    return run in nights_of([*series, run])


def differing_parts(one: RunEntry, other: RunEntry) -> list[str]:
    """Return the names of what puts `other` into another series than `one`."""
    return [part for part, digest in other.comparison_parts.items() if one.comparison_parts.get(part) != digest]


def history_of(series: Sequence[RunEntry], policy: BaselinePolicy) -> History:
    reset = last_reset(series, policy)
    nights = [night for night in nights_of(series) if night.run >= reset.since]
    pinned = [night for night in nights if night.run in policy.pinned]
    later = [night for night in nights if not pinned or night.run > pinned[-1].run]
    accepted = [night for night in later if night.run <= reset.accepted_until]
    return History(pinned, accepted, later[len(accepted) :])


def last_reset(series: Sequence[RunEntry], policy: BaselinePolicy) -> Reset:
    runs = {run.run for run in series}
    own = [reset for reset in policy.resets if not reset.runs or runs.intersection(reset.runs)]
    return own[-1] if own else Reset(since="", accepted_until="")
