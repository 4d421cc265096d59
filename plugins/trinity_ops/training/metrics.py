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
