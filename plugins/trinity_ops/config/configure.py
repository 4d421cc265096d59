"""The configure stage: everything that can be found wrong without a GPU is found here."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trinity_ops import models
from trinity_ops.config import server_settings, trinity_check, trinity_config
from trinity_ops.config.plan import ENGINE, Plan
from trinity_ops.config.run import Run
from trinity_ops.config.tasksets import Tasksets, read_tasks
from trinity_ops.cpu import support
from trinity_ops.errors import OpsError
from trinity_ops.files import write_atomically
from trinity_ops.reading.tables import Row
from trinity_ops.run_folder import RunFolder
from trinity_ops.store import open_store

log = logging.getLogger(__name__)


def configure(plan: Plan, path: Path, store: str | None) -> dict[str, Any]:
    """Fill the run folder at `path`, and return the arguments that the later stages need."""
    folder = RunFolder(path)
    folder.record.unlink(missing_ok=True)  # if this fails, nothing may train on an earlier attempt's settings
    folder.set_aside_results()
    if store:
        open_store(store).check()
    if plan.profile == "cpu":
        support.check_releases()
    if plan.trinity.get(f"{ENGINE}.engine_type") == "sglang" and not find_spec("sglang"):
        raise OpsError("engine_type is sglang, which is not installed on the cluster. Install it, or use vllm.")
    base_model = _fetch_model(plan, "model.model_path")
    critic_model = (
        _fetch_model(plan, "model.critic_model_path") if plan.trinity.get("model.critic_model_path") else None
    )
    if not (plan.trinity.get("model.custom_chat_template") or models.chat_template(base_model)):
        raise OpsError("The model has no chat template. Give one as model.custom_chat_template in overrides.")

    log.info("Preparing the tasks")
    tasks = Tasksets(plan, folder.cache)
    training, held_out = tasks.write(tasks.training(), folder.training_tasks), tasks.held_out()
    run = Run(
        path=path,
        plan=plan,
        store=store,
        steps=trinity_config.count_steps(plan, training.rows),
        base_model=base_model,
        critic_model=critic_model,
        training_tasks=training,
        held_out_tasks={name: tasks.write(rows, folder.held_out_tasks(name)) for name, rows in held_out.items()},
        held_out_also_in_training=_overlap(tasks, folder, held_out),
    )

    log.info("Checking the config with Trinity's loader")
    run.write_trinity_config(ray_namespace=path.name)
    checked = trinity_check.check_config(folder.trinity_config)
    trinity_check.workflow_and_reward(plan)
    write_atomically(folder.record, run.model_dump_json(indent=2))
    log.info("Configured %d steps on %d tasks in %s", run.steps, training.rows, path)
    return {
        "run_dir": str(path),
        "profile": plan.profile,
        "base_model": str(base_model),
        "trained_model": str(folder.model),
        "evaluation_dir": str(folder.evaluation),
        "merge_dtype": server_settings.merge_dtype(plan.dtype),
        "serve_dtype": plan.dtype,
        "max_model_len": checked.model.max_model_len,
        "tp_size": min(plan.count(f"{ENGINE}.tensor_parallel_size", 1), plan.count("cluster.gpu_per_node")),
        "vllm_arguments": server_settings.vllm_arguments([plan]),
        "training_time_limit": plan.time_limit_hours * 3600,
    }


def _fetch_model(plan: Plan, key: str) -> Path:
    if not plan.trinity.get(key):
        raise OpsError(f"{plan.benchmark} has no default model. Give one as model_path.")
    folder = models.fetch_model(str(plan.trinity[key]))
    if "${" in str(folder):  # escaping does not help: Trinity passes this path through OmegaConf twice
        raise OpsError(f"Trinity cannot load a model from {folder}, because the path holds '${{'. Rename the folder.")
    if plan.profile == "cpu":
        support.check_model(models.model_config(folder))
    return folder


def _overlap(tasks: Tasksets, folder: RunFolder, held_out: dict[str, list[Row]]) -> dict[str, list[int]]:
    """For each held-out set that has any, the rows that are also trained on."""
    identities = {name: [tasks.identity(row) for row in rows] for name, rows in held_out.items()}
    seen = set().union(*identities.values()).intersection(map(tasks.identity, read_tasks(folder.training_tasks)))
    overlap = {name: [row for row, identity in enumerate(own) if identity in seen] for name, own in identities.items()}
    for name, rows in overlap.items():
        if rows:
            log.warning(
                "%d tasks of %s are also trained on, which flatters the score: rows %s", len(rows), name, rows[:10]
            )
    return {name: rows for name, rows in overlap.items() if rows}
