"""The train stage: the real `trinity run`, watched."""

import json
import logging
import math
import os
import secrets
import time
from pathlib import Path

from trinity_ops import cpu
from trinity_ops.checkpoints.shards import open_shards
from trinity_ops.config.run import Run
from trinity_ops.config.trinity_config import PROJECT
from trinity_ops.errors import OpsError
from trinity_ops.files import write_atomically
from trinity_ops.processes import NO_TELEMETRY, Child, running
from trinity_ops.training import cluster, evidence, provenance
from trinity_ops.training.metrics import read_metrics
from trinity_ops.training.nodes import check_nodes
from trinity_ops.training.result import TrainingResult
from trinity_ops.training.watch import TrainingWatch

log = logging.getLogger(__name__)

# Ray's way of handing a job's runtime environment to its driver, and so to every actor that the driver starts.
RAY_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
TRACEBACK_SECONDS = 2  # for the rest of a traceback to arrive from another process


def train(run: Run) -> TrainingResult:
    folder = run.folder
    namespace = f"{run.path.name}-{secrets.token_hex(3)}"  # an earlier try's actors must not answer for this one's
    with cluster.connected(namespace):
        cluster.check_shape(run.plan)
        check_nodes(run, cluster.alive_nodes())
        cluster.wait_for_gpus(run.plan)
        hardware = provenance.processor() | cluster.describe_hardware(run.plan)
        # Left in place, Trinity would resume its trainer and its explorer from different steps, and end normally.
        folder.set_aside_results()
        folder.training.mkdir()
        run.write_trinity_config(namespace)
        log.info("Starting Trinity for %d steps. Loading the trainer and the engines takes a few minutes", run.steps)
        watch = TrainingWatch(run.steps)
        command = ["trinity", "run", "--config", str(folder.trinity_config)]
        with running("Trinity", command, folder.trinity_log, _environment(run)) as trinity:
            _follow(trinity, watch)

    job = folder.checkpoints / PROJECT / run.plan.benchmark / run.path.name
    trainer, explorer = (read_metrics(job / "log" / f"{role}.log") for role in ("trainer", "explorer"))
    write_atomically(folder.training_metrics, json.dumps({"trainer": trainer, "explorer": explorer}))
    episodes = _count_episodes(folder.training_episodes)
    try:
        if watch.fault:
            raise OpsError(watch.fault)
        steps = evidence.check_training(run.plan, run.training_tasks.rows, trainer, explorer, episodes)
        open_shards(checkpoint := job / f"global_step_{steps}" / "actor")
    except OpsError as error:
        cause = f" Cause: {watch.cause()}" if watch.cause() else ""
        raise OpsError(f"{str(error).rstrip('.')}.{cause} (full log: {trinity.log})") from None
    result = TrainingResult(
        checkpoint=checkpoint, steps=steps, episodes=episodes, hardware=hardware, packages=provenance.packages()
    )
    write_atomically(folder.training_result, result.model_dump_json(indent=2))
    return result


def _environment(run: Run) -> dict[str, str]:
    env = NO_TELEMETRY | (cpu.environment() if run.plan.profile == "cpu" else {})
    job = json.loads(os.environ.get(RAY_JOB_CONFIG, "{}"))
    job.setdefault("runtime_env", {}).setdefault("env_vars", {}).update(env)
    return env | {RAY_JOB_CONFIG: json.dumps(job), "RAY_DEDUP_LOGS": "0"}  # Ray would merge similar step lines


def _follow(trinity: Child, watch: TrainingWatch) -> None:
    """Return when Trinity exits or shows a fault."""
    give_up = math.inf
    for line in trinity.follow():
        if line is not None:
            watch.read(line)
        elif watch.fault is None:
            watch.tick()
        elif time.monotonic() > (give_up := min(give_up, time.monotonic() + TRACEBACK_SECONDS)):
            return


def _count_episodes(dump: Path) -> int:
    """A step-wise workflow writes several rows for one episode."""
    if not dump.exists():
        return 0
    with dump.open("rb") as rows:
        identities = (json.loads(row)["eid"] for row in rows if row.endswith(b"\n"))
        return len({(eid["batch"], eid["task"], eid["run"]) for eid in identities})
