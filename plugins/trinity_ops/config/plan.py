"""Resolve a benchmark and its options into a plan. This needs no cluster, model or data, so Airflow does it."""

import math
import re
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, Field

from trinity_ops.base.errors import OpsError
from trinity_ops.config import dotted, gpu_split, setting_classes
from trinity_ops.config.benchmark import Benchmark, Evaluation, Success, Tasks, TaskSource
from trinity_ops.config.checks import Bound
from trinity_ops.config.evaluation_options import resolve_evaluation
from trinity_ops.config.options import DEFAULT_SEED, ENGINE, TASKSET, TRINITY_KEYS, Options, Profile
from trinity_ops.config.secret_guard import refuse_secrets
from trinity_ops.cpu import settings as cpu_settings

_DEFAULTS = {
    "cluster.node_num": 1,
    "cluster.gpu_per_node": 8,
    "monitor.monitor_type": "tensorboard",  # needs no account
    "trainer.save_hf_checkpoint": "never",  # we merge the shards, so Trinity's float32 export is wasted time
    "trainer.max_checkpoints_to_keep": 2,
    f"{ENGINE}.seed": DEFAULT_SEED,
}

# Later stages rely on these being what the Trinity adapter makes them.
_SET_BY_THE_PIPELINE = (
    *("mode", "project", "group", "name", "stages", "ray_namespace", "checkpoint_root_dir", "continue_from_checkpoint"),
    *("log", "cluster.ray_address", "buffer.explorer_input.tasksets", f"{TASKSET}.split", f"{TASKSET}.subset_name"),
    *("data_processor.experience_pipeline.input_save_path", "data_processor.experience_pipeline.save_input"),
)
_SET_BY_AN_OPTION = {key: option for option, keys in TRINITY_KEYS.items() for key in keys} | {
    f"{TASKSET}.path": "taskset_path"
}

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
        return _count(self.trinity, key, default)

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


def make_training_plan(benchmark: Benchmark, options: Options) -> Plan:
    """Return the plan with its GPUs split between the engines and the trainer. Refuse what could not train."""
    plan = make_plan(benchmark, options)
    _check_applicable(plan, options)
    if plan.profile == "cpu":
        _check_runs_on_cpu(plan.trinity)
    if plan.trinity.get("trainer.trainer_strategy") == "megatron":
        _check_megatron_exports_weights(plan.trinity)
    _roll_out_enough(plan)
    _roll_out_enough_for_each_sync(plan)
    plan.trinity |= _split_gpus(plan, options.explorer_trainer_ratio or gpu_split.DEFAULT_RATIO)
    return plan


def make_plan(benchmark: Benchmark, options: Options) -> Plan:
    """Return a plan that is enough for evaluation, whatever the cluster's shape."""
    profile = options.profile or "gpu"
    layers, replaced = [_DEFAULTS, benchmark.trinity], []
    if profile == "cpu":
        layers = [_DEFAULTS, cpu_settings.FALLBACKS, benchmark.trinity, cpu_settings.MACHINE, benchmark.cpu.trinity]
        replaced = _replaced_on_cpu(benchmark)
        benchmark = benchmark.on_cpu()
    overrides = dotted.flatten(options.overrides or {})
    _check_overrides(overrides)
    chosen = {key: value for name, value in options.given().items() for key in TRINITY_KEYS.get(name, ())}
    trinity = dotted.layer(*layers, overrides, chosen)

    _check_benchmark(benchmark, trinity)
    refuse_secrets(options.given())

    tasks = benchmark.tasks
    if options.taskset_path and options.taskset_path != tasks.train.path:  # its own name keeps its subset and rows
        tasks = tasks.model_copy(update={"train": TaskSource(path=options.taskset_path)})
    return Plan(
        benchmark=benchmark.name,
        profile=profile,
        options=options.given(),
        trinity=trinity,
        tasks=tasks,
        success=benchmark.success,
        evaluation=resolve_evaluation(benchmark.evaluation, options, trinity),
        time_limit_hours=benchmark.time_limit_hours,
        stall_minutes=benchmark.stall_minutes,
        scripted_reply=benchmark.scripted_reply,
        checks=benchmark.checks,
        replaced_on_cpu=replaced,
        departures=_departures(benchmark, trinity, options),
    )


def _replaced_on_cpu(benchmark: Benchmark) -> list[str]:
    written, for_cpu = dotted.flatten(benchmark.trinity), dotted.flatten(benchmark.cpu.trinity)
    needed = dotted.flatten(cpu_settings.MACHINE)
    return [key for key, value in written.items() if needed.get(key, value) != value and key not in for_cpu]


def _departures(benchmark: Benchmark, trinity: dict[str, Any], options: Options) -> list[str]:
    """Return the names of all that makes a run measure something else than its file's `gpu` profile does."""
    if options.profile == "cpu":
        return ["profile"]
    written = dotted.layer(_DEFAULTS, benchmark.trinity)
    theirs, ours = setting_classes.measured(written), setting_classes.measured(trinity)
    names = sorted(key for key in theirs | ours if theirs.get(key) != ours.get(key))
    # A folder of the same name as the file's model is taken for a copy of it.
    models = [PurePosixPath(str(each.get("model.model_path"))).name.lower() for each in (written, trinity)]
    if written.get("model.model_path") and models[0] != models[1]:
        names.append("model_path")
    if options.taskset_path and options.taskset_path != benchmark.tasks.train.path:
        names.append("taskset_path")
    return names + [name for name in options.given() if name.startswith("eval_")]


def sets_its_seed(benchmark: Benchmark, options: Options) -> bool:
    written = dotted.layer(benchmark.trinity, benchmark.cpu.trinity if options.profile == "cpu" else {})
    return options.seed is not None or any(written.get(key) is not None for key in setting_classes.SEEDS)


def check_benchmark(benchmark: Benchmark) -> None:
    """Refuse what is wrong in the file alone, whatever the options."""
    _check_benchmark(benchmark, dotted.flatten(benchmark.trinity))


def _count(trinity: dict[str, Any], key: str, default: int | None = None) -> int:
    value = default if trinity.get(key) is None else trinity[key]
    if type(value) is not int or value < 1:
        raise OpsError(f"{key} must be a whole number above zero, not {value!r}.")
    return value


def _check_benchmark(benchmark: Benchmark, trinity: dict[str, Any]) -> None:
    refuse_secrets(trinity | {"tasks": benchmark.tasks.model_dump()})
    for key in trinity:
        if any(dotted.is_within(key, owned) for owned in (*_SET_BY_THE_PIPELINE, f"{TASKSET}.path")):
            raise OpsError(f"Remove trinity.{key} from the {benchmark.name} benchmark file. The pipeline sets it.")
    _count(trinity, "model.max_response_tokens")
    if not any(trinity.get(f"{section}.default_workflow_type") for section in (TASKSET, "buffer.explorer_input")):
        raise OpsError(
            f"The {benchmark.name} benchmark names no workflow. Set trinity.{TASKSET}.default_workflow_type."
        )
    if benchmark.success.verifier and not all(trinity.get(f"{TASKSET}.format.{k}_key") for k in ("prompt", "response")):
        raise OpsError(f"A verifier needs prompt_key and response_key under trinity.{TASKSET}.format.")


def _check_overrides(overrides: dict[str, Any]) -> None:
    for key in overrides:
        for owned in (*_SET_BY_AN_OPTION, *_SET_BY_THE_PIPELINE):
            if dotted.is_within(key, owned) or dotted.is_within(owned, key):
                option = _SET_BY_AN_OPTION.get(owned)
                why = f"Use the option {option} for {owned}" if option else f"The pipeline sets {owned} itself"
                raise OpsError(f"overrides cannot set {key}. {why}.")


def _check_applicable(plan: Plan, options: Options) -> None:
    if plan.has_critic is False:
        for option in ("critic_lr", "critic_model_path"):
            if option in options.given():
                raise OpsError(
                    f"{option} does not apply: {plan.algorithm} has no critic. Leave it out, or override "
                    "algorithm.algorithm_type with ppo."
                )
    if options.explorer_trainer_ratio and plan.trinity.get(f"{ENGINE}.engine_num"):
        raise OpsError("explorer_trainer_ratio does not apply when vllm_engine_num is given. Leave out one of them.")


def _check_megatron_exports_weights(trinity: dict[str, Any]) -> None:
    """Refuse the settings under which Megatron would train to the end, and leave no model to evaluate."""
    if trinity.get("model.lora_configs"):
        raise OpsError("The merge cannot read the LoRA adapters that Megatron saves. Use the trainer_strategy fsdp2.")
    for key, value in trinity.items():
        if (key.partition(".actor.megatron.")[2], value) in (("use_mbridge", False), ("use_dist_checkpointing", True)):
            raise OpsError(f"Remove {key}. With it, Megatron saves no Hugging Face weights to evaluate.")


def _check_runs_on_cpu(trinity: dict[str, Any]) -> None:
    for key, needed in cpu_settings.REQUIRED.items():
        if trinity.get(key) != needed:
            raise OpsError(f"The cpu profile needs {key} to be {needed!r}, not {trinity.get(key)!r}.")
    if trinity.get("model.lora_configs"):
        raise OpsError("The cpu profile cannot train LoRA: Trinity saves its adapters through CUDA.")
    if trinity.get("synchronizer.sync_method") not in ("memory", "checkpoint"):
        raise OpsError("The cpu profile needs synchronizer.sync_method to be memory or checkpoint.")
    if trinity["cluster.node_num"] * trinity["cluster.gpu_per_node"] < 2:
        raise OpsError("The cpu profile needs at least two logical GPUs: one for the engine and one for the trainer.")


def _roll_out_enough(plan: Plan) -> None:
    """Give the trainer its `total_steps`, also when each step takes more episodes than a batch of rollouts has."""
    steps = plan.trinity.get("trainer.total_steps")
    if steps is not None and steps == plan.trinity.get("buffer.total_steps"):
        needed = math.ceil(plan.count("trainer.total_steps") * plan.train_batch_size / plan.episodes_a_batch)
        plan.trinity["buffer.total_steps"] = max(steps, needed)


def _roll_out_enough_for_each_sync(plan: Plan) -> None:
    """Keep the explorer from waiting for weights that the trainer cannot reach with the episodes so far."""
    made = plan.sync_interval("explorer") * plan.episodes_a_batch
    if not plan.syncs_at_fixed_steps or made >= plan.experiences_a_sync:
        return
    key = "synchronizer.explorer_sync_interval"
    batches, surplus = divmod(plan.experiences_a_sync, plan.episodes_a_batch)
    if surplus or plan.trinity.get(key):  # a surplus would pile up, and be trained on ever later
        fix = f"Make buffer.train_batch_size a multiple of {plan.episodes_a_batch}" if surplus else f"Remove {key}"
        raise OpsError(
            f"Between two weight syncs the trainer takes {plan.experiences_a_sync} episodes and the explorer makes "
            f"{made}, so each would wait for the other. {fix}, or use the sync_style explorer_driven."
        )
    plan.trinity[key] = batches


def _gpus_per_replica(plan: Plan) -> int:
    """Return the trainer's GPUs that work on one episode together."""
    if plan.trinity.get("trainer.trainer_strategy") != "megatron":
        return plan.count("trainer.ulysses_sequence_parallel_size", 1)
    kinds = ("tensor_model", "pipeline_model", "context")
    return math.prod(plan.count(f"trainer.megatron.{kind}_parallel_size", 1) for kind in kinds)


def _split_gpus(plan: Plan, ratio: float) -> dict[str, Any]:
    request = gpu_split.SplitRequest(
        *plan.cluster,
        gpus_per_engine=plan.gpus_per_engine,
        batch=plan.train_batch_size,
        gpus_per_replica=_gpus_per_replica(plan),
    )
    engines = gpu_split.count_engines(request, plan.trinity.get(f"{ENGINE}.engine_num"), ratio)
    return {"mode": "colocate" if request.gpus == 1 else "both", f"{ENGINE}.engine_num": engines}
