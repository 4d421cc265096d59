"""What the server must offer so that evaluation sees the model as training's engines did."""

from collections.abc import Sequence

from trinity_ops.config.outside import OutsideBenchmark
from trinity_ops.config.plan import ENGINE, Plan

UNSTATED_PROMPT_TOKENS = 4096


def vllm_arguments(plans: Sequence[Plan]) -> list[str]:
    flags = []
    for settings in (plan.trinity for plan in plans):
        flags += ["--trust-remote-code"] if settings.get("model.trust_remote_code") else []
        flags += ["--enable-auto-tool-choice"] if settings.get(f"{ENGINE}.enable_auto_tool_choice") else []
        for parser in ("tool_call_parser", "reasoning_parser"):
            flags += [f"--{parser.replace('_', '-')}={name}"] if (name := settings.get(f"{ENGINE}.{parser}")) else []
    return list(dict.fromkeys(flags))


def context_needed(benchmark: Plan | OutsideBenchmark) -> int:
    if isinstance(benchmark, OutsideBenchmark):
        return benchmark.max_model_len
    prompt = benchmark.count("model.max_prompt_tokens", UNSTATED_PROMPT_TOKENS)
    return benchmark.count("model.max_model_len", prompt + benchmark.count("model.max_response_tokens"))


def merge_dtype(served_as: str) -> str:
    """Rounding to bfloat16 would undo much of a short float32 run."""
    return "bfloat16" if served_as == "bfloat16" else "keep"
