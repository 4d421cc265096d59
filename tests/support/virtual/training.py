"""One try of training, as the train stage runs it, with Trinity's actors in this process.

Trinity's config validator, trainer, explorer, synchronizer, task reader, rollout coordinator, experience pipeline and
queue are the real ones. So are our config, monitor, watch, resume and evidence.
"""

import asyncio
import logging
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from trinity.algorithm.sample_strategy import sample_strategy
from trinity.buffer.operators import EXPERIENCE_OPERATORS
from trinity.buffer.pipelines import experience_pipeline
from trinity.buffer.reader import file_reader, queue_reader
from trinity.buffer.storage import queue
from trinity.buffer.writer import queue_writer
from trinity.common.config import load_config
from trinity.explorer import explorer, rollout_coordinator
from trinity.manager.synchronizer import Synchronizer
from trinity.trainer import trainer
from trinity.utils import log as trinity_log

from tests.support.plans import plan_for
from tests.support.virtual import stand_ins
from tests.support.virtual.clock import VirtualLoop
from trinity_ops.config.run_plan import plan_training
from trinity_ops.records.run import Run, TrainingInputs, Weights
from trinity_ops.records.taskset import Taskset
from trinity_ops.stages.train import evidence, watch
from trinity_ops.stages.train.resume import rewind
from trinity_ops.trinity_adapter import events, launch
from trinity_ops.trinity_adapter.episode_recorder import EpisodeRecorder
from trinity_ops.trinity_adapter.metrics_log import MetricsLog

POLL_SECONDS = 5
QUIET = {"monitor.monitor_type": "tests.support.virtual.stand_ins.SilentMonitor", "trainer.enable_preview": False}


@dataclass
class Try:
    start: int
    hours: float
    fault: str | None
    is_retryable: bool


class VirtualRun:
    def __init__(self, folder, benchmark, rows, overrides=None, **options):
        self.plan = plan_for(benchmark, model_path="/models/base", overrides=QUIET | (overrides or {}), **options)
        self.rows, self.steps = rows, self.plan.count_steps(rows)
        self.run = Run(
            path=Path(folder),
            id="run",
            plan=plan_training(self.plan),
            training=TrainingInputs(steps=self.steps, tasks=Taskset(rows=rows, sha256="")),
            weights={"base": Weights(folder="/models/base")},
        )
        self.batches: dict[int, stand_ins.Rollouts] = {}  # a later try's replace an earlier one's

    def train(self, script):
        start, loop = rewind(self.run), VirtualLoop()
        launch.write_config(self.run, "namespace", resumed=start > 0)
        with pytest.MonkeyPatch.context() as patch, asyncio.Runner(loop_factory=lambda: loop) as runner:
            patch.setattr(watch, "time", loop)
            patch.setattr(queue, "time", loop)
            watcher = watch.TrainingWatch(self.steps, start, self.plan.stall_minutes * 60)
            # A real monitor in an earlier test leaves its own logger there, which would come first.
            patch.setattr(trinity_log, "_ray_logger_ctx", ContextVar("no logger", default=None))
            patch.setattr(trinity_log, "_ray_logger", _logger_for(watcher))
            runner.run(self._follow(patch, script, watcher))
            return Try(start, loop.time() / 3600, watcher.fault, watcher.is_retryable())

    def accepted_steps(self):
        """Return the steps that the train stage's evidence accepts, or raise as it does."""
        metrics = MetricsLog(self.run.folder.metrics_log).read()
        episodes = sum(self.batches[batch].episodes for batch in metrics.explorer if batch in self.batches)
        return evidence.check_training(self.plan, self.rows, metrics.trainer, metrics.explorer, episodes)

    async def _follow(self, patch, script, watcher):
        config = load_config(str(self.run.folder.trinity_config)).check_and_update()
        training, exploring = self._make_actors(patch, config, script)
        trinity = asyncio.create_task(_both(config, training, exploring))
        metrics = MetricsLog(self.run.folder.metrics_log)
        while not trinity.done() and watcher.fault is None:
            await asyncio.sleep(POLL_SECONDS)
            for event in metrics.new_events():
                watcher.observe(event)
            watcher.tick()
            if script.killed_after_step and training.train_step_num >= script.killed_after_step:
                return
        if trinity.done():
            trinity.result()

    def _make_actors(self, patch, config, script):
        _leave_out_tensors(patch)
        patch.setattr(file_reader, "load_dataset", lambda *_, **__: [{"row": row} for row in range(self.rows)])
        config.buffer.explorer_input.tasksets[0].enable_progress_bar = False

        patch.setattr(Synchronizer, "_check_modules", AsyncMock())  # it ends its Ray actor when the others are gone
        synchronizer = Synchronizer(config, None)
        patch.setattr(Synchronizer, "get_actor", lambda _: stand_ins.ActorHandle(synchronizer))
        storage = queue.QueueStorage(config.buffer.trainer_input.experience_buffer.to_storage_config())
        storage.writer = None
        patch.setattr(queue.QueueStorage, "get_wrapper", lambda _: stand_ins.ActorHandle(storage))
        coordinator = stand_ins.ActorHandle(rollout_coordinator.RolloutCoordinator(config))
        patch.setattr(rollout_coordinator.RolloutCoordinator, "get_actor", lambda _: coordinator)

        engine = stand_ins.RolloutEngine()
        allocator = SimpleNamespace(create_all_models=AsyncMock(return_value=([engine], [])))
        patch.setattr(explorer, "Allocator", lambda _: allocator)
        patch.setattr("trinity.common.models.allocator.Allocator", lambda _: allocator)
        scheduler = stand_ins.Scheduler(config, script, engine, self.batches)
        patch.setattr(rollout_coordinator, "Scheduler", lambda _: scheduler)
        patch.setattr(trainer, "get_trainer_wrapper", lambda _: stand_ins.TrainEngine(config, script, synchronizer))
        return trainer.Trainer(config), explorer.Explorer(config)


def _leave_out_tensors(patch):
    """Skip all that reads an experience's tokens or reward, as a night has up to a million experiences."""
    for module in (queue, queue_reader, queue_writer, experience_pipeline):
        patch.setattr(module, "Experience", stand_ins.Rollout)
    recorder = f"{EpisodeRecorder.__module__}.{EpisodeRecorder.__name__}"
    patch.setitem(EXPERIENCE_OPERATORS._modules, recorder, stand_ins.PassingOperator)
    patch.setattr(experience_pipeline.ExperiencePipeline, "_set_algorithm_operators", lambda *_: None)
    patch.setattr(sample_strategy, "representative_sample", lambda _: [])
    patch.setattr(sample_strategy.SampleStrategy, "set_model_version_metric", lambda *_: None)


async def _both(config, training, exploring):
    """Run the two sides in the order that Trinity's launcher does."""
    await asyncio.gather(exploring.prepare(), training.prepare())
    await asyncio.gather(exploring.sync_weight(), training.sync_weight())
    trains, explores = asyncio.create_task(training.train()), asyncio.create_task(exploring.explore())
    await asyncio.wait((trains, explores), return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait((trains, explores), timeout=5 if trains.done() else config.synchronizer.sync_timeout)


def _logger_for(watcher):
    """Return a logger whose lines reach the watch as those of Trinity's log do."""

    class Watched(logging.Handler):
        def emit(self, record):
            for line in self.format(record).splitlines():
                watcher.observe(line)
                if event := events.parse_line(line):
                    watcher.observe(event)

    logger, handler = logging.Logger("trinity", logging.INFO), Watched()
    handler.setFormatter(trinity_log.NewLineFormatter(trinity_log._LOG_FORMAT, trinity_log._LOG_DATE_FORMAT))
    logger.addHandler(handler)
    return logger
