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


def count_batches(plan: Plan, rows: int) -> int:
    """The batches of tasks that the explorer has to play."""
    if plan.trinity.get("buffer.total_steps") is not None:
        return plan.count("buffer.total_steps")
    size = plan.count("buffer.batch_size", 1)
    if not (batches := rows * plan.count("buffer.total_epochs", 1) // size):
        raise OpsError(f"The {rows} training tasks do not fill one step, which takes {size}.")
    return batches


def count_steps(plan: Plan, rows: int) -> int:
    """The steps that the trainer will take, if each episode gives one experience."""
    filled = max(1, count_batches(plan, rows) * plan.episodes_a_batch // plan.train_batch_size)
    return min(filled, plan.count("trainer.total_steps", filled))


def _as_text(value: Any) -> Any:
    """Escape `${`, which OmegaConf would expand, even to an environment variable's value."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + r"\${", value)
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value
