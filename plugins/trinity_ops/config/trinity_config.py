"""The config file that Trinity is given."""

import re
from collections.abc import Mapping
from typing import Any

from trinity_ops.config import dotted
from trinity_ops.config.documents import dump_yaml
from trinity_ops.config.plan import TASKSET, Plan
from trinity_ops.errors import OpsError
from trinity_ops.run_folder import RunFolder

PROJECT = "trinity-ops"


def render(plan: Plan, folder: RunFolder, resolved: Mapping[str, Any]) -> str:
    """The plan as YAML, pointed at its run folder. `resolved` has what only the cluster knows, by dotted key."""
    placement = {
        "project": PROJECT,
        "group": plan.benchmark,
        "name": folder.path.name,
        "checkpoint_root_dir": str(folder.checkpoints),
        f"{TASKSET}.name": plan.benchmark,
        f"{TASKSET}.storage_type": "file",
        f"{TASKSET}.path": str(folder.training_tasks.parent),
        "data_processor.experience_pipeline.input_save_path": str(folder.training_episodes),
    }
    return dump_yaml(_as_text(dotted.nest(dotted.layer(placement, plan.trinity, resolved))))


def count_steps(plan: Plan, rows: int) -> int:
    """The steps that training must reach. Trinity also ends normally when it merely runs out of tasks."""
    batch = plan.count("buffer.batch_size", 1)
    if plan.trinity.get("buffer.total_steps") is None:
        batches = rows * plan.count("buffer.total_epochs", 1) // batch
    else:
        batches = plan.count("buffer.total_steps")
    episodes = batch * plan.count("algorithm.repeat_times", 1)
    available = batches * episodes // plan.count("buffer.train_batch_size", episodes)
    if not available:
        raise OpsError(f"The {rows} training tasks do not fill one step, which takes {batch}.")
    return min(available, plan.count("trainer.total_steps", available))


def _as_text(value: Any) -> Any:
    """Escape `${`, which OmegaConf would expand, even to an environment variable's value."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + r"\${", value)
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value
