"""Follow Trinity's output: report each step, and notice a crash that Trinity itself would sit out."""

import logging
import math
import re
import time
from collections import deque

from trinity_ops.processes.children import root_cause
from trinity_ops.training.metrics import parse_step

log = logging.getLogger(__name__)

# Trinity logs these and carries on, to save a false checkpoint, wait out a time limit or train on stale weights.
_FATAL = re.compile(
    r"\[(?:trainer|explorer|launcher)\.py:\d+\] "
    r"(Error in Trainer|Error in Explorer|Error during explorer preparation|Explorer or Trainer failed"
    r"|NCCL weight sync failed)"
)
_MILESTONE = re.compile(
    r"\[(?:trainer|explorer)\.py:\d+\] (Trainer is ready|Explorer is ready|Saving checkpoint at step \d+)"
)
_EXPLORED_ALL = re.compile(r"\[explorer\.py:\d+\] No more tasks to explore")
_ROLLOUT_FAILED = re.compile(r"ERROR [-\d: ]+\[(?:scheduler|workflow_runner)\.py:\d+\]")
_TRAINED = re.compile(r"\[trainer\.py:\d+\] Training at step (\d+) finished")
_MACHINERY_FAILED = re.compile(
    r"Actor(Died|Unavailable)Error|(NodeDied|WorkerCrashed|OwnerDied|EngineDead|DistBackend)Error"
    r"|NCCL weight sync failed|exceptions\.OutOfMemoryError|No space left on device"
)

SLOW_STEP_FACTOR = 3  # a run is stalled only after this many times its slowest step
QUIET_SECONDS = 45
START_SECONDS = 3600  # an actor that Ray cannot place waits for ever


class TrainingWatch:
    def __init__(self, steps: int, start: int = 0, stall_seconds: float = math.inf) -> None:
        self.fault: str | None = None
        self._steps = steps
        self._trained = start
        self._patience, self._stalled = stall_seconds, False
        self._explored_all = self._a_rollout_failed = False
        self._empty_step: int | None = None
        self._said: set[str] = set()
        self._not_ready = {"Trainer", "Explorer"}
        self._since_last_step: deque[str] = deque(maxlen=20_000)
        self._started = self._last_said = self._last_progress = time.monotonic()

    def read(self, line: str) -> None:
        self._since_last_step.append(line)
        if match := _FATAL.search(line):
            # After the last step the two sides shut down in no fixed order, and complain about each other.
            harmless = self._trained == self._steps or (self._explored_all and "NCCL" in match[1])
            if self.fault is None and not harmless:
                self.fault = f"{match[1]}, after {self._trained} of {self._steps} steps"
        elif _ROLLOUT_FAILED.search(line):
            self._a_rollout_failed = True
        elif _EXPLORED_ALL.search(line):
            self._explored_all = True
        elif match := _TRAINED.search(line):
            self._trained, now = int(match[1]), time.monotonic()
            self._patience = max(self._patience, SLOW_STEP_FACTOR * (now - self._last_progress))
            self._last_progress = now
            if self.fault is None:
                self._since_last_step.clear()
        elif match := _MILESTONE.search(line):
            self._not_ready.discard(match[1].split()[0])
            self._last_progress = time.monotonic()
            self._say_once(match[1])
        elif parsed := parse_step(line):
            self._read_metrics(*parsed)

    def _read_metrics(self, step: int, metrics: dict[str, float]) -> None:
        if "time/train_step" in metrics:
            reward = metrics.get("critic/score/mean", float("nan"))
            self._say_once(f"step {step}/{max(step, self._steps)}: mean reward {reward:.3f}")
        elif "rollout/model_version" in metrics:  # when no rollout ended, Trinity logs neither count
            made = any(metrics.get(f"experience_pipeline/{kind}_count") for kind in ("experience", "filtered"))
            self._empty_step = None if made else step

    @property
    def is_ready(self) -> bool:
        return not self._not_ready

    def may_pass(self) -> bool:
        """Whether the machinery failed. An error in the config or in the user's code would only come again."""
        text = "\n".join(self._since_last_step)
        return self._stalled or (
            bool(_MACHINERY_FAILED.search(text)) and "error raised in its creation task" not in text
        )

    def cause(self) -> str | None:
        return root_cause(self._since_last_step)

    def tick(self) -> None:
        """Call this whenever Trinity has nothing to say."""
        now = time.monotonic()
        # Here, as the two facts come from different processes in either order. Trinity would wait out sync_timeout.
        if self._empty_step and self._a_rollout_failed and self._trained != self._steps:
            self.fault = f"Every rollout of step {self._empty_step} failed"
        if self._not_ready and now - self._started > START_SECONDS:
            self.fault = (
                f"Trinity's {' and '.join(sorted(self._not_ready))} did not start in {START_SECONDS // 60} minutes. "
                "`ray status` lists any CPUs or GPUs that they are waiting for"
            )
        if self.is_ready and now - self._last_progress > self._patience:
            self._stalled = True
            self.fault = f"Training stalled: nothing for {self._patience / 60:.3g} minutes after step {self._trained}"
        # Longer runs speak less often, so that a night's task log stays short.
        if now - self._last_said > max(QUIET_SECONDS, (now - self._started) / 20):
            self._say(f"{self._trained} of {self._steps} steps done" if self._trained else "Before the first step")

    def _say_once(self, text: str) -> None:
        """Trinity repeats its last save, and Ray forwards each line twice when two nodes share a machine."""
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def _say(self, text: str) -> None:
        self._last_said = time.monotonic()
        log.info("%s (%d s)", text, self._last_said - self._started)
