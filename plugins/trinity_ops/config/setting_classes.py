"""Which of Trinity's settings are part of what a run measures. Two runs that differ in one are different series.

A seed only replicates a run, and housekeeping does not bear on the score. Any other key counts, also an unknown one.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from trinity_ops.config import dotted
from trinity_ops.config.options import ENGINE, TASKSET, TRINITY_KEYS

_BUFFER = "buffer.trainer_input.experience_buffer"

SEEDS = tuple(TRINITY_KEYS["seed"])

# Housekeeping that changes a run's speed, so speeds are compared only between runs that agree in it.
PLACEMENT = (
    "mode",
    "cluster",
    "explorer.runner_per_model",
    "synchronizer.sync_method",
    *(f"{ENGINE}.{key}" for key in ("engine_num", "tensor_parallel_size", "nnodes", "gpu_memory_utilization")),
    *(f"{ENGINE}.{key}" for key in ("enable_prefix_caching", "enable_chunked_prefill", "enforce_eager")),
    *(
        f"{ENGINE}.extra_engine_args.{key}"
        for key in ("kv_cache_memory_bytes", "max_num_seqs", "max_num_batched_tokens")
    ),
    *(f"trainer.{key}" for key in ("max_token_len_per_gpu", "param_offload", "optimizer_offload", "grad_offload")),
    "trainer.trainer_config.critic.ppo_max_token_len_per_gpu",
)
HOUSEKEEPING = (
    *PLACEMENT,
    "monitor",
    "ignore_validator_suggestions",
    "model.model_path",  # the digest of the base weights stands for it
    "buffer.explorer_input.eval_tasksets",
    "synchronizer.sync_timeout",
    f"{ENGINE}.enable_log_requests",
    *(f"{_BUFFER}.{key}" for key in ("name", "path", "max_read_timeout")),
    *(f"explorer.{key}" for key in ("name", "max_timeout", "max_retry_times", "eval_interval", "eval_on_startup")),
    *(f"trainer.{key}" for key in ("name", "save_interval", "save_strategy", "save_hf_checkpoint")),
    *(f"trainer.{key}" for key in ("max_checkpoints_to_keep", "enable_preview")),
)


def measured(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a series is told by, in one spelling."""
    return {key: value for key, value in _normalised(settings).items() if not _is_in(key, (*SEEDS, *HOUSEKEEPING))}


def without_seeds(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in SEEDS}


def placement(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in _normalised(settings).items() if _is_in(key, PLACEMENT)}


def _is_in(key: str, sections: tuple[str, ...]) -> bool:
    return any(dotted.is_within(key, section) for section in sections)


def _normalised(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop each setting that only spells out Trinity's default, and write numbers by value."""
    given = {key: by_value(value) for key, value in settings.items() if value not in (None, [], {})}
    if not given.get("buffer.train_batch_size"):  # Trinity reads 0 as not set
        given.pop("buffer.train_batch_size", None)
    defaults = _defaults_given(given)
    return {key: value for key, value in given.items() if key not in defaults or defaults[key] != value}


def by_value(value: Any) -> Any:
    """Return 1 for 1.0, also inside lists and mappings, so that equal numbers get equal digests."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list | tuple):
        return [by_value(each) for each in value]
    if isinstance(value, dict):
        return {key: by_value(each) for key, each in value.items()}
    return value


def _defaults_given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return Trinity's defaults, some of which follow from the other settings."""
    known = _trinity_defaults()
    defaults = dict(known["settings"])

    def value_of(key: str) -> Any:
        return settings.get(key, defaults.get(key))

    functions = known["algorithms"].get(str(value_of("algorithm.algorithm_type")), {})
    defaults |= dotted.flatten(functions, "algorithm.")
    for kind, arguments in known["arguments"].items():
        defaults |= dotted.flatten(arguments.get(str(value_of(f"algorithm.{kind}")), {}), f"algorithm.{kind}_args.")

    for side in ("trainer", "explorer"):
        defaults[f"synchronizer.{side}_sync_interval"] = value_of("synchronizer.sync_interval")
    rollouts = f"{TASKSET}.rollout_args"
    for name in ("temperature", "top_p", "top_k", "logprobs"):
        defaults[f"{rollouts}.{name}"] = value_of(f"model.{name}")
    defaults[f"{rollouts}.max_tokens"] = value_of("model.max_response_tokens")
    defaults["model.critic_model_path"] = value_of("model.model_path")
    match value_of("buffer.batch_size"), value_of("algorithm.repeat_times"):
        case int(tasks), int(repeats):
            defaults["buffer.train_batch_size"] = tasks * repeats
    match value_of("model.max_prompt_tokens"), value_of("model.max_response_tokens"):
        case int(prompt), int(response):
            defaults["model.max_model_len"] = prompt + response
    return defaults


@cache
def _trinity_defaults() -> dict[str, Any]:
    """The defaults are a file, because Airflow's side has no Trinity, and a series must outlast Trinity's upgrades."""
    return dict(json.loads(Path(__file__).with_name("trinity_defaults.json").read_bytes()))
