"""The train stage: the real `trinity run`, watched."""

import json
import logging
import math
import os
import time

from trinity_ops import cpu, provenance
from trinity_ops.checkpoints.shards import open_shards
from trinity_ops.config.run import Run
from trinity_ops.config.trinity_config import PROJECT
from trinity_ops.errors import OpsError, Transient
from trinity_ops.files import write_atomically
from trinity_ops.jobs.turns import Turn
from trinity_ops.processes.children import NO_TELEMETRY, Child, running
from trinity_ops.rollouts.formats.trinity import count_episodes
from trinity_ops.training import cluster, evidence
from trinity_ops.training.metrics import tokens_per_second
from trinity_ops.training.nodes import check_nodes
from trinity_ops.training.result import TrainingResult
from trinity_ops.training.resume import Progress, rewind
from trinity_ops.training.watch import TrainingWatch

log = logging.getLogger(__name__)

# Ray's way of handing a job's runtime environment to its driver, and so to every actor that the driver starts.
RAY_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
TRACEBACK_SECONDS = 2  # for the rest of a traceback to arrive from another process


def train(run: Run, turn: Turn) -> TrainingResult:
    folder, plan = run.folder, run.plan
    job = folder.checkpoints / PROJECT / plan.benchmark / run.path.name
    with cluster.connected(run.path.name) as namespace:
        shape, nodes = cluster.Shape.of(plan), cluster.alive_nodes()
        shape.check(nodes)
        check_nodes(run, nodes)
        turn.wait(shape.nodes * shape.gpus_each, cluster.count_gpus)
        shape.wait_until_free()
        hardware = provenance.processor() | cluster.describe_hardware(plan)
        start = rewind(run, job)
        # Synced through memory, a resumed explorer would play its first batch with the base model.
        by_disk = start and plan.trinity.get("synchronizer.sync_method") == "memory"
        run.write_trinity_config(namespace, {"synchronizer.sync_method": "checkpoint"} if by_disk else {})
        log.info("Starting Trinity for %d steps. Loading the trainer and the engines takes a few minutes", run.steps)
        watch = TrainingWatch(run.steps, start, plan.stall_minutes * 60)
        command = ["trinity", "run", "--config", str(folder.trinity_config)]
        with running("Trinity", command, folder.trinity_log, _environment(run)) as trinity:
            _follow(trinity, watch, turn)
            killed = (trinity.process.poll() or 0) > 128

    cause = f" Cause: {watch.cause()}" if watch.cause() else ""
    if fault := watch.fault or (killed and "Trinity was killed, perhaps for lack of memory"):
        kind = Transient if killed or watch.may_pass() else OpsError
        raise kind(f"{fault.rstrip('.')}.{cause} (full log: {trinity.log})")
    progress = Progress.of(job)
    write_atomically(folder.training_metrics, progress.as_json())
    episodes = count_episodes(folder.training_episodes) if folder.training_episodes.exists() else 0
    try:
        steps = evidence.check_training(plan, run.training_tasks.rows, progress.trainer, progress.explorer, episodes)
        open_shards(checkpoint := job / f"global_step_{steps}" / "actor")
    except OpsError as error:
        raise OpsError(f"{str(error).rstrip('.')}.{cause} (full log: {trinity.log})") from None
    result = TrainingResult(
        checkpoint=checkpoint,
        steps=steps,
        episodes=episodes,
        tokens_per_second=tokens_per_second(progress.trainer),
        resumed=start > 0,
        hardware=hardware,
        packages=provenance.packages(),
    )
    write_atomically(folder.training_result, result.model_dump_json(indent=2))
    return result


def _environment(run: Run) -> dict[str, str]:
    env = NO_TELEMETRY | (cpu.environment() if run.plan.profile == "cpu" else {})
    job = json.loads(os.environ.get(RAY_JOB_CONFIG, "{}"))
    job.setdefault("runtime_env", {}).setdefault("env_vars", {}).update(env)
    return env | {RAY_JOB_CONFIG: json.dumps(job), "RAY_DEDUP_LOGS": "0"}  # Ray would merge similar step lines


def _follow(trinity: Child, watch: TrainingWatch, turn: Turn) -> None:
    """Return when Trinity exits or shows a fault."""
    give_up = math.inf
    for line in trinity.follow():
        if line is not None:
            watch.read(line)
        elif watch.fault is None:
            watch.tick()
            if watch.is_ready:
                turn.placed()
        elif time.monotonic() > (give_up := min(give_up, time.monotonic() + TRACEBACK_SECONDS)):
            return
