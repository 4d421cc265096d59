"""What Trinity is doing, as typed events. Metrics come from our monitor, and all else from the text of its log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from trinity_ops.trinity_adapter import metrics


@dataclass(frozen=True)
class Ready:
    role: str  # "Trainer" or "Explorer"


@dataclass(frozen=True)
class StepTrained:
    step: int


@dataclass(frozen=True)
class SavingCheckpoint:
    step: int


@dataclass(frozen=True)
class RolloutFailed:
    pass


@dataclass(frozen=True)
class TasksExhausted:
    pass


@dataclass(frozen=True)
class Crashed:
    """Trinity carries on after this, to save a false checkpoint, wait out a time limit or train on stale weights."""

    message: str
    in_weight_sync: bool = False


@dataclass(frozen=True)
class MetricsLogged:
    role: str  # "trainer" or "explorer"
    step: int
    values: dict[str, float]

    @property
    def ends_training_step(self) -> bool:
        return metrics.STEP_SECONDS in self.values

    @property
    def ends_rollout_step(self) -> bool:
        return metrics.MODEL_VERSION in self.values

    @property
    def has_experiences(self) -> bool:
        """Whether any rollout of the step ended. When none did, Trinity may log neither count."""
        return bool(self.values.get(metrics.EXPERIENCES) or self.values.get(metrics.FILTERED_EXPERIENCES))


Event = Ready | StepTrained | SavingCheckpoint | RolloutFailed | TasksExhausted | Crashed | MetricsLogged

_CRASHED = re.compile(
    r"\[(?:trainer|explorer|launcher)\.py:\d+\] "
    r"(Error in Trainer|Error in Explorer|Error during explorer preparation|Explorer or Trainer failed"
    r"|NCCL weight sync failed)"
)
_ROLLOUT_FAILED = re.compile(r"ERROR [-\d: ]+\[(?:scheduler|workflow_runner)\.py:\d+\]")
_TASKS_EXHAUSTED = re.compile(r"\[explorer\.py:\d+\] No more tasks to explore")
_STEP_TRAINED = re.compile(r"\[trainer\.py:\d+\] Training at step (\d+) finished")
_READY = re.compile(r"\[(?:trainer|explorer)\.py:\d+\] (Trainer|Explorer) is ready")
_FIRST_WORK = re.compile(r"\[(trainer|explorer)\.py:\d+\] (?:Sample data for|Explore) step \d+ started")
_SAVING = re.compile(r"\[trainer\.py:\d+\] Saving checkpoint at step (\d+)")
_INFRASTRUCTURE_FAILED = re.compile(
    r"Actor(Died|Unavailable)Error|(NodeDied|WorkerCrashed|OwnerDied|EngineDead|DistBackend)Error"
    r"|NCCL weight sync failed|exceptions\.OutOfMemoryError|No space left on device"
)
# An engine that gives no replies, and a trainer that gives no weights.
_WAITED_IN_VAIN = re.compile(
    r"TimeoutError: (Timeout waiting for batch|Read incomplete batch)|Timeout \([\d.]+ s\) when running task"
    r"|in wait_new_model_state_dict"
)


def parse_line(line: str) -> Event | None:
    if match := _CRASHED.search(line):
        return Crashed(match[1], in_weight_sync="NCCL" in match[1])
    if _ROLLOUT_FAILED.search(line):
        return RolloutFailed()
    if _TASKS_EXHAUSTED.search(line):
        return TasksExhausted()
    if match := _STEP_TRAINED.search(line):
        return StepTrained(int(match[1]))
    if match := _READY.search(line):
        return Ready(match[1])
    if match := _FIRST_WORK.search(line):  # Trinity 0.5 does not say when it is ready
        return Ready(match[1].capitalize())
    if match := _SAVING.search(line):
        return SavingCheckpoint(int(match[1]))
    return None


def shows_infrastructure_failure(lines: Iterable[str]) -> bool:
    """Whether a process, a node or a disk failed or hung. An actor that dies in its constructor has a wrong config."""
    text = "\n".join(lines)
    failed = _INFRASTRUCTURE_FAILED.search(text) or _WAITED_IN_VAIN.search(text)
    return bool(failed) and "error raised in its creation task" not in text
