"""Decide which replica runs what, so that each one's queue stays full and all end together."""

import math
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from trinity_ops.stages.evaluate.backlog import Backlog
from trinity_ops.stages.evaluate.replica import Item


@dataclass
class _Crew:
    """The replicas that work on one backlog."""

    assigned: int = 0  # with those that are still loading its weights
    loaded: int = 0
    running: int = 0  # items, over all of them
    is_done: bool = False


class Schedule:
    """Each replica's thread calls `assign`, then `take` and `note_ended` until it has nothing, and then `leave`."""

    def __init__(self, backlogs: Sequence[Backlog]) -> None:
        self._crews = {backlog: _Crew() for backlog in backlogs}
        self._changed = threading.Condition()
        self.is_stopped = False

    def assign(self) -> Backlog | None:
        """Return the weights that an idle replica should load, or None once the evaluation is over.

        With nothing to hand out, it waits, as a lost replica may still give items back.
        """
        with self._changed:
            self._changed.wait_for(lambda: self.is_stopped or self._wanting_replicas())
            if self.is_stopped:
                return None
            backlog = max(self._wanting_replicas(), key=self._need)
            self._crews[backlog].assigned += 1
            return backlog

    def _wanting_replicas(self) -> list[Backlog]:
        return [backlog for backlog in self._crews if backlog.waiting or not backlog.is_open]

    def _need(self, backlog: Backlog) -> tuple[bool, float]:
        """Weights that no replica has come first, as each further replica costs another load."""
        crew = self._crews[backlog]
        left = len(backlog.waiting) + crew.running if backlog.is_open else backlog.episodes
        return crew.assigned == 0, left / (crew.assigned + 1)

    def note_loaded(self, backlog: Backlog) -> None:
        with self._changed:
            self._crews[backlog].loaded += 1

    def take(self, backlog: Backlog, running: int, depth: int) -> list[Item]:
        """Return more items for a replica that has `running` of them, and can use `depth`.

        It never holds more than its share of what is left, or the last items would queue there while other GPUs idle.
        """
        with self._changed:
            crew = self._crews[backlog]
            share = math.ceil((len(backlog.waiting) + crew.running) / crew.assigned)
            room = min(share, depth) - running
            items = [backlog.waiting.popleft() for _ in range(min(room, len(backlog.waiting)))]
            crew.running += len(items)
            return items

    def note_ended(self, backlog: Backlog, count: int) -> None:
        with self._changed:
            self._crews[backlog].running -= count

    def leave(self, backlog: Backlog, unfinished: Collection[Item], had_loaded: bool) -> bool:
        """Give back a replica's unfinished items. Return True, once for each backlog, when that backlog is done."""
        with self._changed:
            crew = self._crews[backlog]
            crew.assigned -= 1
            crew.loaded -= had_loaded
            crew.running -= len(unfinished)
            backlog.waiting.extendleft(unfinished)
            self._changed.notify_all()
            if self.is_stopped or crew.is_done or crew.loaded or backlog.waiting or not backlog.is_open:
                return False
            crew.is_done = True
            return True

    def stop(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._changed.notify_all()
