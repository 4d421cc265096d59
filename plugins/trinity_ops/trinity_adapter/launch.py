"""Start `trinity run`, and follow it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from trinity_ops import cpu
from trinity_ops.base.processes.children import NO_TELEMETRY, Child, running
from trinity_ops.cluster.ray_internals import environment_for_actors
from trinity_ops.config.plan import Plan
from trinity_ops.records.run import Run
from trinity_ops.trinity_adapter import config_file
from trinity_ops.trinity_adapter.events import Event, parse_line
from trinity_ops.trinity_adapter.job_folder import JobFolder
from trinity_ops.trinity_adapter.metrics_log import MetricsLog

_READ_TIMEOUT = "buffer.trainer_input.experience_buffer.max_read_timeout"


def write_config(run: Run, ray_namespace: str, *, resumed: bool) -> None:
    """Write the config that this try of training runs on."""
    plan, _ = run.require_training()
    settings = config_file.recording_settings(plan, run.folder)
    # The watch decides when a run has stalled. Trinity's trainer would give up on a slow batch after 30 minutes.
    settings[_READ_TIMEOUT] = plan.trinity.get(_READ_TIMEOUT) or plan.time_limit_hours * 3600
    if resumed:
        settings |= _resume_settings(plan, *JobFolder.of(run).resume_point())
    config_file.write(run, ray_namespace, settings)


def _resume_settings(plan: Plan, step: int, batch: int) -> dict[str, Any]:
    """Return the settings under which a run goes on after `step` and `batch` as it would have without the break."""
    # The queue starts empty. So the explorer's first sync must come after the batches that the trainer needs for its
    # own, and those that it may run ahead. Trinity puts that sync one interval after the offset.
    steps_a_sync, batches_a_sync = plan.sync_interval("trainer"), plan.sync_interval("explorer")
    batches_left = math.ceil((steps_a_sync - step % steps_a_sync) * batches_a_sync / steps_a_sync)
    first_sync = batch + batches_left + plan.sync_offset
    settings: dict[str, Any] = {"synchronizer.sync_offset": first_sync - batches_a_sync}
    if plan.sync_method == "memory":  # the explorer would start on the base model
        settings["synchronizer.sync_method"] = "checkpoint"
    return settings


def launch(run: Run, ray_namespace: str, *, resumed: bool) -> AbstractContextManager[Child]:
    plan, _ = run.require_training()
    write_config(run, ray_namespace, resumed=resumed)
    variables = NO_TELEMETRY | (cpu.environment() if plan.profile == "cpu" else {})
    env = environment_for_actors(variables) | {"RAY_DEDUP_LOGS": "0"}  # Ray would merge similar step lines
    command = ["trinity", "run", "--config", str(run.folder.trinity_config)]
    return running("Trinity", command, run.folder.trinity_log, env)


def follow(trinity: Child, metrics: MetricsLog) -> Iterator[str | Event | None]:
    """Yield each line of the log and each event until Trinity exits, and None whenever there is nothing new."""
    for line in trinity.follow():
        if line is None:
            yield from metrics.new_events()
        yield line
        if line and (event := parse_line(line)):
            yield event
    yield from metrics.new_events()
