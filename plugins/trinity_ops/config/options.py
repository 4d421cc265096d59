"""A run's options: the one source of the flags, the `--conf` keys, the trigger form and the reference table."""

import re
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from trinity_ops.config import dotted
from trinity_ops.config.code_sources import by_package
from trinity_ops.config.documents import Form

Profile = Literal["gpu", "cpu"]


def _whole_if_written_with_exponent(value: Any) -> Any:
    """Read `1e3` as 1000, as people type it."""
    is_such = isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", value)
    return Decimal(value) if is_such else value


_EXPONENT = BeforeValidator(_whole_if_written_with_exponent)
Count = Annotated[int, Field(ge=1), _EXPONENT]
Positive = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Group = Annotated[str | None, Field(max_length=100, description="A name that several runs share, to list them by.")]
Label = Annotated[str | None, Field(max_length=100, description="A few words that the lists and the report show.")]

DEFAULT_SEED = 42

TASKSET = "buffer.explorer_input.taskset"
ENGINE = "explorer.rollout_model"

ALIASES = {"engine_num": "vllm_engine_num", "tp_size": "vllm_tp_size"}

# The Trinity settings that an option sets directly.
TRINITY_KEYS = {
    "model_path": ["model.model_path"],
    "critic_model_path": ["model.critic_model_path"],
    "node_num": ["cluster.node_num"],
    "gpu_per_node": ["cluster.gpu_per_node"],
    "vllm_engine_num": ["explorer.rollout_model.engine_num"],
    "vllm_tp_size": ["explorer.rollout_model.tensor_parallel_size"],
    "engine_type": ["explorer.rollout_model.engine_type"],
    "lr": ["algorithm.optimizer.lr"],
    "critic_lr": ["trainer.trainer_config.critic.optim.lr"],
    "sync_interval": ["synchronizer.sync_interval"],
    "sync_offset": ["synchronizer.sync_offset"],
    "sync_style": ["synchronizer.sync_style"],
    "trainer_strategy": ["trainer.trainer_strategy"],
    "total_steps": ["trainer.total_steps", "buffer.total_steps"],
    "seed": ["explorer.rollout_model.seed", "buffer.explorer_input.taskset.data_selector.seed"],
}


class Options(Form):
    """A run's options. None means not given: the site file decides, and then the benchmark file."""

    aliases: ClassVar = ALIASES

    profile: Profile | None = Field(
        None, description="`gpu` has the published settings; `cpu` is a small run. Default: the site file's, or `gpu`."
    )
    total_steps: Count | None = Field(None, description="Training steps.")
    lr: Rate | None = Field(None, description="The policy's learning rate.")
    critic_lr: Rate | None = Field(None, description="The critic's learning rate, under PPO.")
    seed: Annotated[int, Field(ge=0, lt=2**31), _EXPONENT] | None = Field(
        None, description="Seed of the training rollouts. Default: 42, or the date and hour of a scheduled run."
    )
    model_path: str | None = Field(None, description="The base model: a folder on the cluster, or a hub name.")
    critic_model_path: str | None = Field(None, description="The critic's base model. Default: `model_path`.")
    taskset_path: str | None = Field(None, description="The training tasks: a file, a folder or a hub name.")
    eval_taskset_path: str | None = Field(
        None, description="The held-out tasks. Default: a `taskset_path` folder's `test` split, or the benchmark's."
    )
    node_num: Count | None = Field(None, description="Nodes to train on. Default: 1.")
    gpu_per_node: Count | None = Field(None, description="GPUs on each node. Default: 8, or 2 logical ones on `cpu`.")
    vllm_engine_num: Count | None = Field(
        None, description="Rollout engines. Default: computed from `explorer_trainer_ratio`."
    )
    vllm_tp_size: Count | None = Field(None, description="GPUs for each rollout engine. Default: 1.")
    explorer_trainer_ratio: Positive | None = Field(
        None, description="Engines for each trainer GPU to aim for. Default: 0.6."
    )
    engine_type: Literal["vllm", "sglang"] | None = Field(None, description="The rollout engine in training.")
    trainer_strategy: Literal["fsdp2", "fsdp", "megatron"] | None = Field(
        None, description="How the trainer shards the model. `megatron` needs megatron-core and mbridge on the cluster."
    )
    sync_interval: Count | None = Field(None, description="Steps between weight syncs to the rollout engines.")
    sync_offset: Annotated[int, Field(ge=0), _EXPONENT] | None = Field(
        None, description="Steps that rollouts may run ahead."
    )
    sync_style: Literal["fixed", "trainer_driven", "explorer_driven", "fully_async"] | None = Field(
        None, description="Which side decides when to sync."
    )
    eval_limit: Count | None = Field(None, description="Evaluate only the first this many tasks of each held-out set.")
    eval_samples: Count | None = Field(None, description="Episodes to run for each held-out task.")
    eval_temperature: Annotated[float, Field(ge=0)] | None = Field(
        None, description="Default: the benchmark's, or else 0, or training's when there are several samples."
    )
    eval_top_p: Annotated[float, Field(gt=0, le=1)] | None = Field(None, description="Nucleus sampling in evaluation.")
    eval_top_k: Annotated[int, Field(ge=-1), _EXPONENT] | None = Field(
        None, description="Top-k sampling in evaluation. -1 turns it off."
    )
    eval_max_tokens: Count | None = Field(None, description="The longest reply in evaluation. Default: training's.")
    overrides: dict[str, Any] | None = Field(None, description="Any other Trinity settings, by dotted key.")
    code: dict[str, str] | None = Field(
        None, description="A git ref or a version, for each package of the site file's `code` that should differ."
    )
    group: Group = None
    label: Label = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}

    def over(self, weaker: "Options") -> Self:
        """Return these options, with the gaps filled from `weaker`."""
        overrides = dotted.layer(weaker.overrides or {}, self.overrides or {})
        code = by_package(weaker.code or {}) | by_package(self.code or {})
        merged = {"overrides": overrides or None, "code": code or None}
        return self.model_copy(update=weaker.given() | self.given() | merged)


class RolloutOptions(Form):
    """The options of the `analyze_rollouts` DAG."""

    path: str = Field(description="A dump or a folder of them on the cluster, or an `s3://` URL.")
    threshold: float | None = Field(None, description="Count an episode as solved when its reward is above this.")
    group: Group = None
    label: Label = None


@cache
def option_schemas(model: type[Form] = Options) -> dict[str, dict[str, Any]]:
    """Return the JSON schema that each option has when it is given, with its description."""
    properties = model.model_json_schema()["properties"]
    return {
        name: schema.get("anyOf", [schema])[0] | {"description": schema["description"]}
        for name, schema in properties.items()
    }
