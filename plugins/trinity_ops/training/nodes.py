"""Before training takes any GPU, check that every node has what Trinity's actors will need there."""

import logging
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trinity_ops import models
from trinity_ops.config.run import Run
from trinity_ops.config.tasksets import read_tasks
from trinity_ops.config.trinity_check import workflow_and_reward
from trinity_ops.errors import OpsError

log = logging.getLogger(__name__)

CHECK_SECONDS = 3600  # a node may have a model to download


def check_nodes(run: Run, nodes: list[dict[str, Any]]) -> None:
    if len(nodes) < 2:
        return  # configure checked this one
    log.info("Checking the %d nodes", len(nodes))
    # A folder of the same name proves nothing, as each node may have its own.
    (marker := run.path / f".shared-{secrets.token_hex(8)}").touch()
    try:
        for name, problem in on_each_node(partial(_problem_here, run, marker), nodes, CHECK_SECONDS):
            if problem:
                raise OpsError(f"On the node {name}: {problem}")
    finally:
        marker.unlink()


def on_each_node(
    find_problem: Callable[[], str | None], nodes: list[dict[str, Any]], seconds: float
) -> Iterator[tuple[str, str | None]]:
    # Its worker exits, and frees torch. Ray takes only a plain function.
    check = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(lambda: find_problem())
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    for node, pending in zip(nodes, [check.options(scheduling_strategy=at).remote() for at in places], strict=True):
        try:
            problem = ray.get(pending, timeout=seconds)
        except ray.exceptions.RayError as error:
            problem = f"Our check did not run there: {str(error).strip().splitlines()[-1]}. Is trinity-ops installed?"
        yield f"{node['NodeName']} ({node['NodeID'][:8]})", problem


def _problem_here(run: Run, marker: Path) -> str | None:
    if not marker.exists():
        return f"The run folder {run.path} is not shared with it. Put run_root on storage that all nodes mount."
    try:
        for key, folder in (("model_path", run.base_model), ("critic_model_path", run.critic_model)):
            # A hub model may be in a cache that is not shared. This node's own copy will do, at the same path.
            if folder and models.fetch_model(run.plan.trinity[f"model.{key}"]) != folder and not folder.is_dir():
                return f"There is no {folder}. Point HF_HOME at the same shared folder on every node."
        task = next(read_tasks(run.folder.training_tasks))
        for file in (task[column] for column in run.plan.tasks.files):
            if not Path(file).exists():
                return f"There is no {file}, which a task names. Keep the tasks' files on shared storage."
        workflow_and_reward(run.plan)
    except OpsError as error:
        return str(error)
    return None
