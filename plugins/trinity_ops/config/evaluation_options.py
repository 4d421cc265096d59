"""Apply a run's options to a benchmark's evaluation, and refuse those that evaluation would ignore."""

from collections.abc import Collection, Mapping
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.config import dotted
from trinity_ops.config.benchmark import Evaluation
from trinity_ops.config.options import ENGINE, TASKSET, Options

SAMPLING_OPTIONS = ("eval_samples", "eval_temperature", "eval_top_p", "eval_top_k", "eval_max_tokens")

_TRAINING_TEMPERATURE = (f"{TASKSET}.rollout_args.temperature", "model.temperature")
_WORKFLOW_AND_REWARD = ("default_workflow_type", "default_reward_fn_type")
# The Trinity settings that an episode of evaluation depends on.
_READ_BY_EPISODES = (
    *(f"model.{key}" for key in ("max_prompt_tokens", "max_response_tokens", "enable_prompt_truncation")),
    f"{ENGINE}.enable_prompt_truncation",
    *(f"model.{key}" for key in ("enable_thinking", "custom_chat_template", "chat_template_path")),
    f"{ENGINE}.chat_template",
    *(f"{TASKSET}.{key}" for key in ("format", "workflow_args", "reward_fn_args", "rollout_args.max_tokens")),
    *(f"{section}.{key}" for section in (TASKSET, "buffer.explorer_input") for key in _WORKFLOW_AND_REWARD),
)
_READ_BY_THE_SERVER = (
    "model.max_model_len",
    "model.trust_remote_code",
    *(f"{ENGINE}.{key}" for key in ("dtype", "enable_auto_tool_choice", "tool_call_parser", "reasoning_parser")),
)


def resolve_evaluation(written: Evaluation, options: Options, trinity: Mapping[str, Any]) -> Evaluation:
    given = {name.removeprefix("eval_"): getattr(options, name) for name in (*SAMPLING_OPTIONS, "eval_limit")}
    evaluation = written.model_copy(update={name: value for name, value in given.items() if value is not None})
    if "temperature" in evaluation.model_fields_set:
        evaluation.always_greedy = not evaluation.temperature
    if evaluation.samples > 1:
        evaluation = for_several_samples(evaluation, trinity)
    if not evaluation.temperature:
        for name in ("eval_top_p", "eval_top_k"):
            if name in options.given():
                raise OpsError(f"{name} does not apply to greedy decoding. Give an eval_temperature above 0 with it.")
    return evaluation


def for_several_samples(evaluation: Evaluation, trinity: Mapping[str, Any]) -> Evaluation:
    """Return the evaluation at training's temperature, unless it was given one. Greedy samples are all the same."""
    if evaluation.temperature or evaluation.always_greedy:
        return evaluation
    temperatures = (trinity[key] for key in _TRAINING_TEMPERATURE if trinity.get(key) is not None)
    return evaluation.model_copy(update={"temperature": float(next(temperatures, 1.0))})


def refuse_ignored(options: Options, workflows: Collection[object], *, starts_server: bool) -> None:
    """Refuse what a run without training would ignore. `workflows` are its benchmarks that are not external."""
    if not workflows:
        for name in options.given():
            if name in (*SAMPLING_OPTIONS, "eval_taskset_path", "overrides"):
                raise OpsError(f"{name} does not apply to an external benchmark, whose own command decides.")
    read = (*_READ_BY_EPISODES, *(_READ_BY_THE_SERVER if starts_server else ()))
    for key in dotted.flatten(options.overrides or {}):
        if not any(dotted.is_within(key, section) for section in read):
            option = f"eval_{key.rpartition('.')[2]}"
            fix = f"Use the option {option}" if option in SAMPLING_OPTIONS else "Leave it out"
            raise OpsError(f"overrides cannot set {key} here, because evaluation would ignore it. {fix}.")
