"""Follow Trinity's output: report each step, and notice a crash that Trinity itself would sit out."""

import logging
import math
import time
from collections import deque

from trinity_ops.base.processes.children import root_cause
from trinity_ops.trinity_adapter import events
from trinity_ops.trinity_adapter.metrics import REWARD

log = logging.getLogger(__name__)

SLOW_STEP_FACTOR = 3  # a run is stalled only after this many times its slowest step
QUIET_SECONDS = 45
START_SECONDS = 3600  # an actor that Ray cannot place waits for ever


class TrainingWatch:
    def __init__(self, steps: int, start: int = 0, stall_seconds: float = math.inf) -> None:
        self.fault: str | None = None
        self._steps = steps
        self._start = self._trained = start
        self._patience, self._stalled = stall_seconds, False
        self._explored_all = self._a_rollout_failed = False
        self._empty_step: int | None = None
        self._said: set[str] = set()
        self._not_ready = {"Trainer", "Explorer"}
        self._since_last_step: deque[str] = deque(maxlen=20_000)
        self._started = self._last_said = self._last_progress = time.monotonic()

    def observe(self, news: str | events.Event) -> None:
        """Take in a line of Trinity's log, or an event."""
        match news:
            case str(line):
                self._since_last_step.append(line)
            case events.Crashed(message, in_weight_sync):
                # After the last step the two sides shut down in no fixed order, and complain about each other.
                is_harmless = self._trained == self._steps or (self._explored_all and in_weight_sync)
                if self.fault is None and not is_harmless:
                    self.fault = f"{message}, after {self._trained} of {self._steps} steps"
            case events.RolloutFailed():
                self._a_rollout_failed = True
            case events.TasksExhausted():
                self._explored_all = True
            case events.StepTrained(step):
                self._note_step(step)
            case events.Ready(role) if role in self._not_ready:  # each step's start repeats it, and is no progress
                self._not_ready.remove(role)
                self._note_milestone(f"{role} is ready")
            case events.SavingCheckpoint(step):
                self._note_milestone(f"Saving checkpoint at step {step}")
            case events.MetricsLogged(step=step) if news.ends_training_step and step > self._start:
                reward = news.values.get(REWARD, math.nan)
                self._say_once(f"step {step}/{max(step, self._steps)}: mean reward {reward:.3f}")
            case events.MetricsLogged(step=step) if news.ends_rollout_step:
                self._empty_step = None if news.has_experiences else step

    def _note_step(self, step: int) -> None:
        now = time.monotonic()
        self._patience = max(self._patience, SLOW_STEP_FACTOR * (now - self._last_progress))
        self._trained, self._last_progress = step, now
        if self.fault is None:
            self._since_last_step.clear()

    def _note_milestone(self, text: str) -> None:
        self._last_progress = time.monotonic()
        self._say_once(text)

    @property
    def is_ready(self) -> bool:
        return not self._not_ready

    def is_retryable(self) -> bool:
        """Whether the infrastructure failed. An error in the config or in the user's code would only come again."""
        return self._stalled or events.shows_infrastructure_failure(self._since_last_step)

    def cause(self) -> str | None:
        return root_cause(self._since_last_step)

    def tick(self) -> None:
        """Call this whenever Trinity has nothing to say."""
        now = time.monotonic()
        # Here, as the two facts come from different processes in either order. Trinity would wait out sync_timeout.
        if self._empty_step and self._a_rollout_failed and self._trained != self._steps:
            self.fault = f"Every rollout of step {self._empty_step} failed"
        if self._not_ready and now - self._started > START_SECONDS:
            self._stalled = True  # an engine can hang while it loads, too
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
        """Log a line once. Trinity repeats its last save, and Ray doubles lines when two nodes share a machine."""
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def _say(self, text: str) -> None:
        self._last_said = time.monotonic()
        log.info("%s (%d s)", text, self._last_said - self._started)
