"""A plan: one benchmark with its options applied, and what follows from its Trinity settings."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from trinity_ops.base.errors import OpsError
from trinity_ops.config import dotted, gpu_split
from trinity_ops.config.benchmark import Evaluation, Success, Tasks
from trinity_ops.config.checks import Bound
from trinity_ops.config.options import ENGINE, TASKSET, Profile

# The endings of the keys in which Trinity takes a dotted path.
_NAMES_CODE = ("_type", "_fn", "_strategy")
_OPERATORS = "data_processor.experience_pipeline.operators"


class Plan(BaseModel):
    """One benchmark, with its profile and a run's options applied."""

    benchmark: str
    profile: Profile
    options: dict[str, Any]
    trinity: dict[str, Any]  # by dotted key
    tasks: Tasks
    success: Success
    evaluation: Evaluation
    time_limit_hours: float
    stall_minutes: float
    scripted_reply: str | None = None
    checks: list[Bound] = Field(default_factory=list)
    departures: list[str] = Field(default_factory=list)  # how it measures something else than the benchmark file
    replaced_on_cpu: list[str] = Field(default_factory=list)  # the file's keys that the profile had to change

    @property
    def dtype(self) -> str:
        """The precision of the rollouts, which serving keeps to."""
        return str(self.trinity.get(f"{ENGINE}.dtype", "bfloat16"))

    @property
    def prompt_key(self) -> str | None:
        return self.trinity.get(f"{TASKSET}.format.prompt_key")

    @property
    def answer_key(self) -> str | None:
        return self.trinity.get(f"{TASKSET}.format.response_key")

    @property
    def algorithm(self) -> str:
        return str(self.trinity.get("algorithm.algorithm_type", "ppo"))

    @property
    def has_critic(self) -> bool | None:
        """Of Trinity's algorithms only PPO has one. It is unknown for a dotted path, which is the user's own class."""
        return None if "." in self.algorithm else self.algorithm == "ppo"

    @property
    def cluster(self) -> gpu_split.ClusterShape:
        return gpu_split.ClusterShape(self.count("cluster.node_num"), self.count("cluster.gpu_per_node"))

    @property
    def gpus_per_engine(self) -> int:
        return self.count(f"{ENGINE}.tensor_parallel_size", 1)

    @property
    def sync_offset(self) -> int:
        return int(self.trinity.get("synchronizer.sync_offset") or 0)

    @property
    def sync_method(self) -> str:
        """The method that Trinity ends up with. It cannot use NCCL on one GPU, or with LoRA."""
        method = str(self.trinity.get("synchronizer.sync_method") or "nccl")
        if method == "nccl" and self.cluster.gpus == 1:
            return "memory"
        return "checkpoint" if method == "nccl" and self.trinity.get("model.lora_configs") else method

    @property
    def syncs_at_fixed_steps(self) -> bool:
        """Whether each side waits for the other after its own interval. Only NCCL lets the trainer drive."""
        style = self.trinity.get("synchronizer.sync_style") or "fixed"
        return style == "fixed" or (style == "trainer_driven" and self.sync_method != "nccl")

    def sync_interval(self, side: Literal["trainer", "explorer"]) -> int:
        return self.count(f"synchronizer.{side}_sync_interval", self.count("synchronizer.sync_interval", 1))

    @property
    def episodes_a_batch(self) -> int:
        return self.count("buffer.batch_size", 1) * self.count("algorithm.repeat_times", 1)

    @property
    def train_batch_size(self) -> int:
        return self.count("buffer.train_batch_size", self.episodes_a_batch)

    @property
    def experiences_a_sync(self) -> int:
        """The experiences that the trainer takes from one weight sync to the next."""
        return self.sync_interval("trainer") * self.train_batch_size

    def section(self, name: str) -> dict[str, Any]:
        inside = {key.removeprefix(f"{name}."): v for key, v in self.trinity.items() if key.startswith(f"{name}.")}
        return dotted.nest(inside)

    def read_chat_template(self) -> str | None:
        """Return the template that training's engines use in place of the model's. Call it on the cluster."""
        if given := self.trinity.get(f"{ENGINE}.chat_template") or self.trinity.get("model.custom_chat_template"):
            return str(given)
        if not (file := self.trinity.get("model.chat_template_path")):
            return None
        if not Path(file).is_absolute():
            raise OpsError(f"model.chat_template_path must be absolute, as jobs run in other folders. It is {file}.")
        try:
            return Path(file).read_text(encoding="utf-8")
        except (OSError, UnicodeDecodeError) as error:
            raise OpsError(f"Cannot read model.chat_template_path: {error}") from error

    def task_setting(self, name: str) -> Any:
        """Return a setting of the taskset, which Trinity also accepts one level up."""
        return self.trinity.get(f"{TASKSET}.{name}") or self.trinity.get(f"buffer.explorer_input.{name}")

    def count(self, key: str, default: int | None = None) -> int:
        return count_in(self.trinity, key, default)

    def modules(self) -> list[str]:
        """Return the top-level modules whose code the run uses: Trinity, verl, and all that it names by dotted path."""
        sources = (self.tasks.train, *self.tasks.held_out.values())
        named = [self.tasks.convert, *(source.generator for source in sources)]
        named += [value for key, value in self.trinity.items() if key.endswith(_NAMES_CODE)]
        named += [each.get("name") for each in self.trinity.get(_OPERATORS) or () if isinstance(each, dict)]
        own = {re.split(r"[.:]", name)[0] for name in named if isinstance(name, str) and re.search(r"[.:]", name)}
        return sorted({"trinity", "verl", *own})

    def count_batches(self, rows: int) -> int:
        """Return the batches that the explorer has to roll out, given the number of training tasks."""
        if self.trinity.get("buffer.total_steps") is not None:
            return self.count("buffer.total_steps")
        size = self.count("buffer.batch_size", 1)
        if not (batches := rows * self.count("buffer.total_epochs", 1) // size):
            raise OpsError(f"The {rows} training tasks do not fill one step, which takes {size}.")
        return batches

    def count_steps(self, rows: int) -> int:
        """Return the steps that the trainer will take, if each episode gives one experience."""
        filled = max(1, self.count_batches(rows) * self.episodes_a_batch // self.train_batch_size)
        return min(filled, self.count("trainer.total_steps", filled))


def count_in(trinity: dict[str, Any], key: str, default: int | None = None) -> int:
    """Return a setting that must be a whole number above zero."""
    value = default if trinity.get(key) is None else trinity[key]
    if type(value) is not int or value < 1:
        raise OpsError(f"{key} must be a whole number above zero, not {value!r}.")
    return value
