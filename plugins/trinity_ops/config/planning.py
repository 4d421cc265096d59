"""Resolve a benchmark and its options into a plan. This needs no cluster, model or data, so Airflow does it."""

import math
from pathlib import PurePosixPath
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.config import dotted, gpu_split, setting_classes
from trinity_ops.config.benchmark import Benchmark, TaskSource
from trinity_ops.config.evaluation_options import resolve_evaluation
from trinity_ops.config.options import DEFAULT_SEED, ENGINE, TASKSET, TRINITY_KEYS, Options
from trinity_ops.config.plan import Plan, count_in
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


def _check_benchmark(benchmark: Benchmark, trinity: dict[str, Any]) -> None:
    refuse_secrets(trinity | {"tasks": benchmark.tasks.model_dump()})
    for key in trinity:
        if any(dotted.is_within(key, owned) for owned in (*_SET_BY_THE_PIPELINE, f"{TASKSET}.path")):
            raise OpsError(f"Remove trinity.{key} from the {benchmark.name} benchmark file. The pipeline sets it.")
    count_in(trinity, "model.max_response_tokens")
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
