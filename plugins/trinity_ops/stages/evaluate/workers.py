"""Where a replica's episodes run: on the caller's thread, or in processes for a game that is not thread-safe."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.json_lines import Row
from trinity_ops.config.plan import Plan
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.evaluate.episode_runner import EpisodeRunner
from trinity_ops.stages.evaluate.suite import Target, hide_output

PROCESSES_PER_CORE = 4  # they mostly wait for the server

_runner: EpisodeRunner  # in a worker process


def _start_process(*settings: Any) -> None:
    global _runner
    hide_output()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _runner = EpisodeRunner(*settings)


def _exit_with_parent() -> None:
    """A pool's processes would wait for ever after their parent was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_process(episode: Episode, row: Row) -> Episode:
    return _runner.run(episode, row)


@contextmanager
def workers(plan: Plan, sampling: Sampling, target: Target) -> Iterator[Callable[[Episode, Row], Episode]]:
    """Yield a function that runs one episode. Many threads may call it at once."""
    settings = (plan, target.address.base_url, target.address.model, sampling)
    runner = EpisodeRunner(*settings)  # here in either case, so that a wrong name fails plainly
    if plan.evaluation.workers == "threads":
        yield runner.run
        return
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # they then share one import of torch
    own_share = PROCESSES_PER_CORE * len(os.sched_getaffinity(0)) // target.replicas_on_node
    pool = ProcessPoolExecutor(min(target.concurrency, max(1, own_share)), context, _start_process, settings)

    def run_in_process(episode: Episode, row: Row) -> Episode:
        try:
            return pool.submit(_run_in_process, episode, row).result()
        except BrokenExecutor as error:
            raise OpsError("A process that ran episodes died. The game crashed, or memory ran out.") from error

    try:
        yield run_in_process
    finally:
        processes = list((pool._processes or {}).values())  # Python 3.14 has `kill_workers` for this
        pool.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.kill()
