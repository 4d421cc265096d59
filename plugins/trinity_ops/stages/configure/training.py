"""What a run needs in order to train: its base model, its tasks, and a config that Trinity accepts."""

import logging
import shutil
from importlib.util import find_spec
from pathlib import Path

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.benchmarks.tasksets import Tasksets, read_tasks
from trinity_ops.config.footprint import Footprint
from trinity_ops.config.options import ENGINE
from trinity_ops.config.plan import Plan
from trinity_ops.cpu import support
from trinity_ops.records.run import Run, TrainingInputs, Weights
from trinity_ops.records.run_folder import BASE, TRAINED
from trinity_ops.stages.merge.layout import check_can_merge
from trinity_ops.trinity_adapter import config_file, validation

log = logging.getLogger(__name__)


def add_training(run: Run, plan: Plan) -> None:
    if plan.profile == "cpu":
        support.check_releases()
    if plan.replaced_on_cpu:
        log.info("The cpu profile has its own %s", ", ".join(plan.replaced_on_cpu))
    if plan.trinity.get(f"{ENGINE}.engine_type") == "sglang" and not find_spec("sglang"):
        raise OpsError("engine_type is sglang, which is not installed on the cluster. Install it, or use vllm.")
    if plan.trinity.get("trainer.trainer_strategy") == "megatron" and not all(map(find_spec, ("megatron", "mbridge"))):
        raise OpsError("megatron needs megatron-core and mbridge on the cluster. Install them, or use fsdp2.")
    base_model, critic_model = _fetch_model(plan, "model.model_path"), None
    models.check_vllm_reads_all(base_model)
    check_can_merge(base_model)
    if plan.trinity.get("model.critic_model_path"):
        critic_model = _fetch_model(plan, "model.critic_model_path")
    if not (plan.read_chat_template() or models.chat_template(base_model)):
        raise OpsError("The model has no chat template. Give one as model.custom_chat_template in overrides.")
    run.weights = {BASE: Weights(folder=base_model), TRAINED: Weights(folder=run.folder.model.relative_to(run.path))}

    tasksets = Tasksets(plan, run.folder.cache)
    tasks = tasksets.write(tasksets.training(), run.folder.training_tasks)
    run.training = TrainingInputs(
        steps=plan.count_steps(tasks.rows),
        tasks=tasks,
        critic_model=critic_model,
        held_out_also_in_training=_overlap(run, tasksets),
    )

    log.info("Checking the config with Trinity's loader")
    config_file.write(run, ray_namespace=run.id)
    validation.check_config(run.folder.trinity_config)
    validation.workflow_and_reward(plan)
    _check_disk(run, Footprint.of(plan, base_model, critic_model), run.training.steps)
    _rehearse_first_task(run, plan)
    log.info("Configured %d steps on %d tasks in %s", run.training.steps, tasks.rows, run.path)


def _fetch_model(plan: Plan, key: str) -> Path:
    if not plan.trinity.get(key):
        raise OpsError(f"{plan.benchmark} has no default model. Give one as model_path.")
    folder = models.fetch_model(str(plan.trinity[key]))
    if "${" in str(folder):  # escaping does not help: Trinity passes this path through OmegaConf twice
        raise OpsError(f"Trinity cannot load a model from {folder}, because the path holds '${{'. Rename the folder.")
    if plan.profile == "cpu":
        support.check_model(models.model_config(folder))
    return folder


def _check_disk(run: Run, footprint: Footprint, steps: int) -> None:
    disk, needed = shutil.disk_usage(run.path), footprint.bytes_on_disk(steps)
    written = sum(file.stat().st_size for file in run.folder.checkpoints.rglob("*") if file.is_file())
    if disk.total and disk.free + written < needed:  # a mounted bucket may tell no size
        raise OpsError(
            f"{run.path.parent} has {disk.free / 1e9:,.1f} GB free, and the run needs at least {needed / 1e9:,.1f} GB "
            f"for {footprint.checkpoints_at_once(steps)} checkpoint(s) and the merged model. "
            "Free some with `trinity-ops prune`, or move run_root."
        )


def _rehearse_first_task(run: Run, plan: Plan) -> None:
    from trinity_ops.stages.configure.rehearsal import rehearse  # a run that does not train needs no Trinity here

    name = next(iter(run.held_out[run.plan.name]))
    rehearse(plan, name, next(read_tasks(run.held_out_file(run.plan.name, name))))


def _overlap(run: Run, tasksets: Tasksets) -> dict[str, list[int]]:
    """Return the held-out rows that are also trained on, for each set that has any."""
    held_out = {
        name: [tasksets.identity(row) for row in read_tasks(run.held_out_file(run.plan.name, name))]
        for name in run.held_out[run.plan.name]
    }
    trained_on = map(tasksets.identity, read_tasks(run.folder.training_tasks))
    in_both = set().union(*held_out.values()).intersection(trained_on)
    overlap = {}
    for name, identities in held_out.items():
        if rows := [row for row, identity in enumerate(identities) if identity in in_both]:
            overlap[name] = rows
            log.warning(
                "%d tasks of %s are also trained on, which flatters the score: rows %s", len(rows), name, rows[:10]
            )
    return overlap
