"""Serve one model on many GPUs: each replica is a vLLM server of its own, in a Ray task that holds its GPUs.

vLLM's own data parallelism is one server. It ends when any of its ranks does, and holds one set of weights.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.cluster import nodes
from trinity_ops.cluster.acquire import selected
from trinity_ops.cluster.ray_internals import free_gpus_by_node
from trinity_ops.stages.serve.endpoints import Address
from trinity_ops.stages.serve.restarts import START_SECONDS
from trinity_ops.stages.serve.serve import serving

log = logging.getLogger(__name__)

FREEING_SECONDS = 20  # for Ray to show the GPUs of the job before as free
STRAGGLER_SECONDS = 300  # that the replicas which are ready wait for the others
STOP_SECONDS = 10  # Ray kills a stopped job after 15
POLL_SECONDS = 0.2


def choose_nodes(free_gpus: Mapping[str, float], most_nodes: int, replicas_each: int, tp_size: int) -> list[str]:
    """Return a node for each replica. Of nodes that have room for as many, the fuller ones are taken."""
    room = {node: min(replicas_each, int(free // tp_size)) for node, free in free_gpus.items()}
    best = sorted(room, key=lambda node: (-room[node], free_gpus[node]))[:most_nodes]
    return [node for node in best for _ in range(room[node])]


def find_room(most_nodes: int, replicas_each: int, tp_size: int, selector: Mapping[str, str]) -> list[str]:
    """Return a node for each replica that there is room for. A run that lost a node is scored on the others."""
    wanted, deadline = most_nodes * replicas_each, time.monotonic() + FREEING_SECONDS
    while True:
        free = free_gpus_by_node()
        allowed = {node["NodeID"]: free.get(node["NodeID"], 0) for node in selected(nodes.alive_nodes(), selector)}
        chosen = choose_nodes(allowed, most_nodes, replicas_each, tp_size)
        if len(chosen) == wanted or time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    if not chosen:
        raise Transient("Another job took the server's GPUs.")
    if len(chosen) < wanted:
        log.warning("The cluster has free GPUs for only %d of %d replicas", len(chosen), wanted)
    return chosen


def _run_replica(settings: dict[str, Any], log_file: Path | None) -> Iterator[Address | str]:
    """Yield the server's address once it answers, and then the cause of each restart."""
    with serving(log_file=log_file, **settings) as server:
        yield Address(server.base_url, server.name, ray.get_runtime_context().get_node_id())
        yield from server.restart_whenever_it_dies()


class Replicas:
    def __init__(self) -> None:
        self._numbers: dict[ray.ObjectRefGenerator, int] = {}  # of the tasks that have not ended
        self._addresses: dict[int, Address] = {}
        self._first_failure: Exception | None = None

    def start(self, settings: dict[str, Any], node_ids: list[str], logs: Path | None) -> list[Address]:
        """Start a replica on each of those nodes, and return the addresses of the ones that came up."""
        started = time.monotonic()
        log.info("Starting vLLM on %s", settings["model"])
        task = ray.remote(num_gpus=settings["tp_size"], max_retries=0)(_run_replica)
        for number, node in enumerate(node_ids, 1):
            log_file = logs and logs / ("vllm.log" if number == 1 else f"vllm-{number}.log")
            self._numbers[task.options(**nodes.pinned_to(node)).remote(settings, log_file)] = number

        self._follow(until=lambda: bool(self._addresses), seconds=START_SECONDS + STRAGGLER_SECONDS)
        self._follow(until=lambda: len(self._addresses) == len(self._numbers), seconds=STRAGGLER_SECONDS)
        for stream, number in list(self._numbers.items()):
            if number not in self._addresses:
                ray.cancel(stream)
                self._lose(stream, Transient("It did not start in time."))
        addresses = [self._addresses[number] for number in sorted(self._addresses)]
        used = {address.node_id for address in addresses}
        log.info("Ready after %d s: %d replica(s) on %d node(s)", time.monotonic() - started, len(addresses), len(used))
        return addresses

    def run_until(self, is_abandoned: Callable[[], bool]) -> None:
        """Report restarts and losses. Raise once no replica is left."""
        self._follow(until=is_abandoned, seconds=float("inf"))

    def stop(self) -> None:
        for stream in self._numbers:
            ray.cancel(stream)
        if ends := [stream.completed() for stream in self._numbers]:
            ray.wait(ends, num_returns=len(ends), timeout=STOP_SECONDS)

    def _follow(self, until: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not until() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)  # not within Ray's wait, which would swallow the error of the job's time limit
            for stream in ray.wait(list(self._numbers), num_returns=len(self._numbers), timeout=0)[0]:
                try:
                    with nodes.raising_its_error():
                        news = ray.get(next(stream))
                except (OpsError, OSError) as error:
                    self._lose(stream, error)
                    continue
                if isinstance(news, Address):
                    self._addresses[self._numbers[stream]] = news
                else:
                    log.warning("Replica %d: %s. Starting it again", self._numbers[stream], news)

    def _lose(self, stream: ray.ObjectRefGenerator, error: Exception) -> None:
        number = self._numbers.pop(stream)
        self._addresses.pop(number, None)
        self._first_failure = self._first_failure or error
        if not self._numbers:
            raise self._first_failure
        log.warning("Going on without replica %d: %s", number, error)


@contextmanager
def replicas() -> Iterator[Replicas]:
    """Yield replicas that end with the block. Call it while connected."""
    started = Replicas()
    try:
        yield started
    finally:
        started.stop()
