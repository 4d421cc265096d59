"""Before training takes any GPU, check that every node has what Trinity's actors will need there."""

import logging
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.benchmarks.tasksets import read_tasks
from trinity_ops.cluster.nodes import on_each_node
from trinity_ops.config.footprint import Footprint
from trinity_ops.records.run import Run
from trinity_ops.records.run_folder import BASE
from trinity_ops.stages.train import gpu_checks
from trinity_ops.trinity_adapter.validation import workflow_and_reward

log = logging.getLogger(__name__)

CHECK_SECONDS = 3600  # a node may have a model to download


def check_nodes(run: Run, nodes: list[dict[str, Any]]) -> None:
    plan, inputs = run.require_training()
    if plan.profile == "gpu":
        footprint = Footprint.of(plan, run.weight_folders()[BASE], inputs.critic_model)
        _check_gpu_nodes(footprint, [node for node in nodes if node["Resources"].get("GPU")])
    if len(nodes) > 1:  # configure checked a single one
        _check_shared_files(run, nodes)


def _check_gpu_nodes(footprint: Footprint, nodes: list[dict[str, Any]]) -> None:
    _refuse_any(gpu_checks.flash_attention_problem, nodes)
    found = on_each_node(partial(gpu_checks.memory_problem, footprint), nodes, CHECK_SECONDS)
    problems = [problem for _, problem in found]
    if problems and all(problems):  # where the GPUs differ, the run may well land on the larger ones
        raise OpsError(problems[0])


def _refuse_any(find_problem: Callable[[], str | None], nodes: list[dict[str, Any]]) -> None:
    for name, problem in on_each_node(find_problem, nodes, CHECK_SECONDS):
        if problem:
            raise OpsError(f"On the node {name}: {problem}")


def _check_shared_files(run: Run, nodes: list[dict[str, Any]]) -> None:
    log.info("Checking the %d nodes", len(nodes))
    # A folder of the same name proves nothing, as each node may have its own.
    marker = run.path / f".shared-{secrets.token_hex(8)}"
    marker.touch()
    try:
        _refuse_any(partial(_problem_here, run, marker), nodes)
    finally:
        marker.unlink()


def _problem_here(run: Run, marker: Path) -> str | None:
    if not marker.exists():
        return f"The run folder {run.path} is not shared with it. Put run_root on storage that all nodes mount."
    plan, inputs = run.require_training()
    try:
        for key, folder in (("model_path", run.weight_folders()[BASE]), ("critic_model_path", inputs.critic_model)):
            # A hub model may be in a cache that is not shared. This node's own copy will do, at the same path.
            if folder and models.fetch_model(plan.trinity[f"model.{key}"]) != folder and not folder.is_dir():
                return f"There is no {folder}. Point HF_HOME at the same shared folder on every node."
        task = next(read_tasks(run.folder.training_tasks))
        for file in (task[column] for column in plan.tasks.files):
            if not Path(file).exists():
                return f"There is no {file}, which a task names. Keep the tasks' files on shared storage."
        workflow_and_reward(plan)
    except OpsError as error:
        return str(error)
    return None
