"""One replica as evaluation uses it. This runs on the replica's own node, as its server listens on loopback."""

import queue
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import ServingSpeed
from trinity_ops.stages.evaluate.suite import EvalSuite, Key, RunItem, Target
from trinity_ops.stages.serve import restarts
from trinity_ops.stages.serve.queue_gauge import QueueGauge
from trinity_ops.stages.serve.speed import Load, measure_speed
from trinity_ops.stages.serve.swap import WeightSwapper

EXCHANGE_SECONDS = 1
GATHER_SECONDS = 0.01  # so that a fast server's episodes are handed over in batches
PROBE_SECONDS = 600  # a probe stands in the server's queue


class Item(NamedTuple):
    """What a replica is given to run: one episode, or all of an external benchmark."""

    suite: str
    key: Key | None


class Progress(NamedTuple):
    ended: list[tuple[Item, list[Episode]]]
    depth: int  # how many items the replica should hold


class ReplicaLost(Transient):
    """The replica stopped answering. It may come back."""


class Replica:
    def __init__(self, suites: Sequence[EvalSuite], target: Target, weights: Mapping[str, Path]) -> None:
        self._suites = {suite.name: suite for suite in suites}
        self._target, self._swapper = target, WeightSwapper(weights)
        self._is_ours = restarts.is_ours_anywhere(target.address)
        self._closing = ExitStack()

    def connect(self) -> None:
        """Wait for the server to answer. Call it first, and again after each loss."""
        self.close()
        base_url, name, _ = self._target.address
        if self._is_ours:
            name = restarts.current_name(base_url, name)
            if not restarts.is_ours(name):
                raise Transient(f"The vLLM server at {base_url} is gone.")
        self._target = replace(self._target, address=self._target.address._replace(model=name))
        self._swapper.connect(base_url, name)
        self._ended: queue.SimpleQueue[tuple[Item, Future[list[Episode]]]] = queue.SimpleQueue()
        self._pool = ThreadPoolExecutor(self._target.concurrency)
        self._closing.callback(self._pool.shutdown, wait=False, cancel_futures=True)
        self._running, self._gauge = 0, None
        if self._target.has_peers:
            self._gauge = self._closing.enter_context(closing(QueueGauge(base_url, name, self._target.concurrency)))
        self._runners = self._pool.submit(self._start_runners, self._closing)  # imports torch, while weights load

    def close(self) -> None:
        stack, self._closing = self._closing, ExitStack()
        stack.close()

    def digest(self, label: str) -> str:
        return self._swapper.digest(label)

    def load(self, label: str) -> float | None:
        with self._noticing_a_loss():
            return self._swapper.load(label)

    def check_weights(self) -> None:
        with self._noticing_a_loss():
            self._swapper.check()

    def exchange(self, label: str, items: Sequence[Item]) -> Progress:
        """Start `items`, wait a moment for any item to end, and return all that have."""
        runners, ended = self._runners.result(), self._ended
        for item in items:
            running = self._pool.submit(self._run, runners[item.suite], self._target, label, item)
            running.add_done_callback(lambda done, item=item: ended.put((item, done)))  # type: ignore[misc]
        time.sleep(GATHER_SECONDS)
        results: list[tuple[Item, list[Episode]]] = []
        with suppress(queue.Empty):
            while True:
                item, done = ended.get(block=not results, timeout=EXCHANGE_SECONDS)
                if results and done.exception():  # hand over the finished ones first
                    ended.put((item, done))
                    break
                results.append((item, done.result()))
        self._running += len(items) - len(results)
        return Progress(results, self._gauge.depth(self._running) if self._gauge else self._target.concurrency)

    def measure_speed(self, load: Load) -> ServingSpeed:
        return measure_speed(self._target.address.base_url, self._target.address.model, load)

    def _start_runners(self, stack: ExitStack) -> dict[str, RunItem]:
        return {name: stack.enter_context(suite.runner(self._target)) for name, suite in self._suites.items()}

    def _run(self, run_item: RunItem, target: Target, label: str, item: Item) -> list[Episode]:
        with self._noticing_a_loss(target):
            episodes = run_item(label, item.key)
        # An external program may have scored its failed requests as wrong answers.
        if item.key is None or any(episode.error for episode in episodes):
            self._require_an_answer(target)
        return episodes

    @contextmanager
    def _noticing_a_loss(self, target: Target | None = None) -> Iterator[None]:
        try:
            yield
        except OpsError:
            self._require_an_answer(target or self._target)
            raise

    def _require_an_answer(self, target: Target) -> None:
        base_url, name, _ = target.address
        if self._is_ours and not restarts.answers(base_url, name, PROBE_SECONDS):
            raise ReplicaLost("its server stopped answering")
