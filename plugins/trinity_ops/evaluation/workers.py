"""Play many episodes at once: on threads, or in processes for a game that is not thread-safe."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, redirect_stdout
from typing import Any

from trinity_ops.config.plan import Plan
from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError
from trinity_ops.evaluation.player import Player
from trinity_ops.evaluation.settings import Sampling
from trinity_ops.reading.tables import Row

PlayAll = Callable[[list[tuple[Episode, Row]]], Iterator[Episode]]

PROCESSES_PER_CORE = 4  # they mostly wait for the server

_player: Player  # in a worker process


def _start_process(*settings: Any) -> None:
    global _player
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # see `workers`
    _player = Player(*settings)


def _play_in_process(episode: Episode, row: Row) -> Episode:
    return _player.play(episode, row)


@contextmanager
def workers(plan: Plan, base_url: str, model: str, sampling: Sampling, concurrency: int) -> Iterator[PlayAll]:
    """Yields a function that gives the played episodes as they end."""
    settings = (plan, base_url, model, sampling)
    pool: Executor
    play = Player(*settings).play  # here in either case, so that a wrong name fails plainly
    if plan.evaluation.workers == "processes":
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])  # they then share one import of torch
        count = min(concurrency, PROCESSES_PER_CORE * len(os.sched_getaffinity(0)))
        pool, play = ProcessPoolExecutor(count, context, _start_process, settings), _play_in_process
    else:
        pool = ThreadPoolExecutor(concurrency)

    def play_all(todo: list[tuple[Episode, Row]]) -> Iterator[Episode]:
        try:
            yield from (finished.result() for finished in as_completed(pool.submit(play, *item) for item in todo))
        except BrokenExecutor as error:
            raise OpsError("A process that played episodes died. The game crashed, or memory ran out.") from error

    try:
        # Workflows print and log what the model wrote. That is in the transcripts, and our output is for the result.
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):  # noqa: PTH123
            yield play_all
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in multiprocessing.active_children():
            process.kill()
