"""Work out which rows of a Trinity dump make up each episode, from a few bytes for each row."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from trinity_ops.base.fingerprints import count_distinct

Numbers = NDArray[np.int64]
SUPERSEDED = -1


class EpisodeRows:
    """Takes each row's key, which the rows of one episode share, and its step in that episode."""

    def __init__(self, keys: Numbers, steps: Numbers) -> None:
        self.last_rows = np.arange(len(keys))  # for each row, the last one of its episode, or SUPERSEDED
        self.episodes, self.repeats = count_distinct(keys), 0
        if self.episodes < len(keys):
            self._join(keys, steps)

    def _join(self, keys: Numbers, steps: Numbers) -> None:
        order = np.argsort(keys, kind="stable")  # each episode's rows side by side, as they were written
        is_first = np.append(True, np.diff(keys[order]) != 0)
        restarts = _restarts(is_first, steps[order])
        starts, episode = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        last_rows = order[np.append(starts[1:], len(order)) - 1][episode]
        np.maximum.at(starts, episode[restarts], restarts)
        last_rows[np.arange(len(order)) < starts[episode]] = SUPERSEDED
        self.last_rows[order] = last_rows
        self.repeats = len(restarts)

    def divide(self, near: Sequence[int]) -> list[range]:
        """Divide the rows at each of `near`, or as soon after it as no episode is under way."""
        is_between = np.maximum.accumulate(self.last_rows) <= np.arange(len(self.last_rows))
        places = np.flatnonzero(np.append(True, is_between))
        cuts = sorted(set(places[np.searchsorted(places, near)].tolist()))
        return [range(start, stop) for start, stop in pairwise(cuts)]

    def are_whole_episodes(self, rows: range) -> bool:
        """Whether each row of one of `divide`'s ranges is an episode."""
        return np.array_equal(self.last_rows[rows.start : rows.stop], np.arange(rows.start, rows.stop))


def _restarts(is_first: NDArray[np.bool_], steps: Numbers) -> Numbers:
    """Return the places where an episode has a step again, as a resumed run repeated it."""
    places, seen = [], 0  # a bit for each step
    for place, (starts_episode, step) in enumerate(zip(is_first.data, steps.data, strict=True)):
        if starts_episode:
            seen = 0
        elif seen >> step & 1:
            places.append(place)
            seen = 0
        seen |= 1 << step
    return np.array(places, dtype=np.int64)
