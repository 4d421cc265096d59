"""The metrics that Trinity logs for each step. It prints them whichever monitor is chosen."""

import re
from pathlib import Path

StepMetrics = dict[int, dict[str, float]]

_STEP = re.compile(r"\[monitor\.py:\d+\] Step (\d+): \{(.*)\}")
_NUMBER = re.compile(r"'([^']+)': (-?(?:nan|inf|\d+(?:\.\d*)?(?:e[-+]?\d+)?))(?=,|$)")


def parse_step(line: str) -> tuple[int, dict[str, float]] | None:
    match = _STEP.search(line)
    return (int(match[1]), {name: float(value) for name, value in _NUMBER.findall(match[2])}) if match else None


def read_metrics(log: Path) -> StepMetrics:
    """From one of Trinity's own log files, which unlike its forwarded output never lose their last lines."""
    steps: StepMetrics = {}
    if log.exists():
        with log.open(encoding="utf-8", errors="replace") as lines:
            for step, metrics in filter(None, map(parse_step, lines)):
                steps.setdefault(step, {}).update(metrics)
    return steps


def tokens_per_second(trainer: StepMetrics) -> float | None:
    """Of prompts and replies trained on, with the waits for rollouts and syncs. The first step is mostly warm-up."""
    steps = [metrics for step, metrics in sorted(trainer.items()) if "time/train_step" in metrics]
    steps = steps[1:] or steps
    seconds = sum(
        each.get(f"time/{part}", 0) for each in steps for part in ("read_experience", "train_step", "sync_weight")
    )
    tokens = sum(each.get("perf/total_num_tokens", 0) for each in steps)
    return tokens / seconds if tokens and seconds else None
