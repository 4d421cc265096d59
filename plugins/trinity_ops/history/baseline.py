"""Which earlier nights a run is judged against, and the user's say in that."""

from collections.abc import Sequence

import msgspec

from trinity_ops.errors import OpsError
from trinity_ops.history.night import Night
from trinity_ops.store import Store

MIN_NIGHTS = 5
WINDOW = 14


class Choices(msgspec.Struct):
    """`<benchmark>/baseline.json`."""

    pinned: list[str] = []
    since: str = ""  # no earlier run counts
    accepted_until: str = ""  # from `since` up to this run, regressed nights count too

    def baseline(self, comparable: Sequence[Night]) -> list[Night]:
        """Of nights in order: the latest healthy ones, or else the pinned ones, with the next if those are too few."""
        healthy = [
            night
            for night in comparable
            if night.run >= self.since and (night.status != "regressed" or night.run <= self.accepted_until)
        ]
        if not (pinned := [night for night in healthy if night.run in self.pinned]):
            return healthy[-WINDOW:]
        return pinned + [night for night in healthy if night.run > pinned[-1].run][: max(0, MIN_NIGHTS - len(pinned))]


def _key(benchmark: str) -> str:
    return f"{benchmark}/baseline.json"


def read_choices(store: Store, benchmark: str) -> Choices:
    try:
        return msgspec.json.decode(store.read(_key(benchmark)) or b"{}", type=Choices)
    except msgspec.MsgspecError as error:
        raise OpsError(f"{store.locate(_key(benchmark))} is damaged ({error}). Run `baseline reset`.") from error


def pin(store: Store, nights: Sequence[Night], last: Night) -> list[Night]:
    """Fix the baseline at the healthy nights up to `last`. Pins for other settings stay."""
    choices, comparable = read_choices(store, last.benchmark), _comparable_with(last, nights)
    unpinned = msgspec.structs.replace(choices, pinned=[])
    if last not in (chosen := unpinned.baseline([night for night in comparable if night.run <= last.run])):
        raise OpsError(
            f"{last} regressed, or came before the last reset. Pin another run, or reset to accept this one."
        )
    choices.pinned = sorted(set(choices.pinned) - {night.run for night in comparable} | {night.run for night in chosen})
    _write(store, last.benchmark, choices)
    return chosen


def reset(store: Store, nights: Sequence[Night], first: Night) -> list[Night]:
    """Accept a change: the baseline starts again at `first`, and the runs since then count whatever their verdict."""
    comparable = _comparable_with(first, nights)
    choices = Choices(since=first.run, accepted_until=comparable[-1].run)
    _write(store, first.benchmark, choices)
    return choices.baseline(comparable)


def _comparable_with(night: Night, nights: Sequence[Night]) -> list[Night]:
    if night.comparison_key is None:
        raise OpsError(f"{night} is broken or trained nothing, so it cannot be part of a baseline.")
    return [other for other in nights if other.comparison_key == night.comparison_key]


def _write(store: Store, benchmark: str, choices: Choices) -> None:
    store.write(_key(benchmark), msgspec.json.format(msgspec.json.encode(choices)).decode())
