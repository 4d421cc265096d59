"""Run every backlog on the replicas, with a thread for each replica. A lost replica costs only what it was running."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.waiting import waiting_for
from trinity_ops.stages.evaluate.backlog import Backlog
from trinity_ops.stages.evaluate.replica import Item, Replica, ReplicaLost
from trinity_ops.stages.evaluate.schedule import Schedule
from trinity_ops.stages.serve.swap import WrongWeights

log = logging.getLogger(__name__)

MAX_LOSSES = 4  # of one replica. Its server is started again three times
PROGRESS_SECONDS, MAX_PROGRESS_SECONDS = 15, 300


class _ReplicaGone(Exception):
    """The replica will not come back. Its cause says why."""


class Dispatcher:
    def __init__(self, backlogs: Sequence[Backlog], concurrency: int, swaps: bool) -> None:
        """Without `swaps`, the one backlog is for whatever the replicas serve."""
        self._backlogs, self._concurrency, self._swaps = backlogs, concurrency, swaps
        self._schedule = Schedule(backlogs)
        # A replica that has just finished a backlog, or what ended a replica's thread.
        self._news: queue.SimpleQueue[Replica | BaseException] = queue.SimpleQueue()
        self._last_result = time.monotonic()

    def run(self, replicas: Sequence[Replica], stall_seconds: float, waits_for: str) -> Replica:
        """Return, with an idle replica, once every backlog is finished. `waits_for` is logged when nothing ends."""
        for number, replica in enumerate(replicas, 1):
            name = f"replica {number}" if len(replicas) > 1 else "the server"
            threading.Thread(target=self._use, args=(replica, name), daemon=True).start()
        try:
            with waiting_for(waits_for) as note_progress:
                return self._follow(len(replicas), stall_seconds, note_progress)
        finally:
            self._schedule.stop()

    def _follow(self, replicas: int, stall_seconds: float, note_progress: Callable[[], None]) -> Replica:
        started = last_said = last_seen = time.monotonic()
        unfinished = len(self._backlogs)
        while True:
            with suppress(queue.Empty):
                news = self._news.get(timeout=1)
                if isinstance(news, _ReplicaGone):
                    if not (replicas := replicas - 1):
                        raise news.__cause__ or news
                    log.warning("Going on without %s: %s", news, news.__cause__)
                elif isinstance(news, BaseException):
                    raise news
                elif not (unfinished := unfinished - 1):
                    return news
            now = time.monotonic()
            if now - self._last_result > stall_seconds:
                raise OpsError(f"No episode has ended for {stall_seconds / 3600:g} hours. Does the workflow hang?")
            if self._last_result > last_seen:
                note_progress()
            last_seen = now
            # Longer evaluations speak less often, so that the task's log stays short.
            pause = min(max(PROGRESS_SECONDS, (now - started) / 20), MAX_PROGRESS_SECONDS)
            if self._last_result > last_said and now - last_said > pause:
                log.info("%d/%d episodes", self._count_finished(), sum(each.episodes for each in self._backlogs))
                last_said = now

    def _count_finished(self) -> int:
        return sum(len(kept.finished) for each in self._backlogs if each.is_open for kept in each.logs.values())

    def _use(self, replica: Replica, name: str) -> None:
        try:
            self._use_until_gone(replica, name)
        except BaseException as error:
            if not isinstance(error, _ReplicaGone):
                self._schedule.stop()
            self._news.put(error)

    def _use_until_gone(self, replica: Replica, name: str) -> None:
        losses, is_connected = 0, False
        while backlog := self._schedule.assign():
            try:
                self._work_on(backlog, replica, name, is_connected)
                is_connected = True
            except ReplicaLost as loss:
                if (losses := losses + 1) > MAX_LOSSES:
                    raise _ReplicaGone(name) from Transient(f"Lost {name} {losses} times: {loss}.")
                log.warning("Lost %s: %s. Its unfinished episodes will run again", name, loss)
                _connect(replica, name)
                log.warning("%s died and came back", name.capitalize())
                is_connected = True

    def _work_on(self, backlog: Backlog, replica: Replica, name: str, is_connected: bool) -> None:
        running: set[Item] = set()
        has_loaded = False
        try:
            if not is_connected:  # only now, so that the first replica to come up does not take the others' shares
                _connect(replica, name)
            backlog.open(replica.digest(backlog.label) if self._swaps else None)
            if backlog.waiting:
                if self._swaps and (distance := replica.load(backlog.label)):
                    log.info("%s: Swap proven on %s, by %.3g in log-probability", backlog.label, name, distance)
                self._schedule.note_loaded(backlog)
                has_loaded = True
                self._run_items(backlog, replica, running)
        except BaseException as error:
            if not isinstance(error, ReplicaLost | _ReplicaGone):
                self._schedule.stop()  # first, so that the backlog does not count as done
            raise
        finally:
            if self._schedule.leave(backlog, running, has_loaded):
                backlog.finish()
                self._news.put(replica)

    def _run_items(self, backlog: Backlog, replica: Replica, running: set[Item]) -> None:
        depth = self._concurrency
        while (items := self._schedule.take(backlog, len(running), depth)) or running:
            if self._schedule.is_stopped:
                return
            running.update(items)
            results, depth = replica.exchange(backlog.label, items)
            if results:
                backlog.add(results)
                running.difference_update(item for item, _ in results)
                self._schedule.note_ended(backlog, len(results))
                self._last_result = time.monotonic()
        if self._swaps:
            try:
                replica.check_weights()  # another client could have swapped them meanwhile
            except WrongWeights:
                self._schedule.stop()
                backlog.discard()  # there is no telling which weights made them
                raise


def _connect(replica: Replica, name: str) -> None:
    try:
        replica.connect()
    except OpsError as error:
        raise _ReplicaGone(name) from error
