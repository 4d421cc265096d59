"""What a running job says about its run, for the pages to show before anything is published."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field

from trinity_ops.config.names import dag_id_of
from trinity_ops.config.run_plan import Purpose
from trinity_ops.records.summary import Origin
from trinity_ops.records.verdict import Diagnosis

HEARTBEAT_SECONDS = 15
SILENT_AFTER = timedelta(minutes=2)  # several missed heartbeats, with room for two machines' clocks to differ

JobState = Literal["queued", "running", "finished", "failed"]


class LiveStatus(BaseModel):
    """The state of a run's latest job. Each job of the run replaces that of the one before."""

    benchmark: str
    run: str
    origin: Origin | None = None
    purpose: Purpose = "manual"
    label: str | None = None
    code: dict[str, str] = Field(default_factory=dict)  # each package under test, with its commit or version
    stages: list[str]  # all that the run goes through, in order

    stage: str
    state: JobState
    said: str = ""  # the job's latest line of progress, or why it failed
    runs_ahead: int | None = None  # in the queue for the GPUs
    started: AwareDatetime  # when the job began, or left the queue
    updated: AwareDatetime

    step: int = 0
    steps: int | None = None  # None for a run that does not train
    seconds_a_step: float | None = None
    diagnoses: list[Diagnosis] = Field(default_factory=list)
    metric_chunks: dict[int, str] = Field(default_factory=dict)  # the digest of each, by its first step

    # These tell its series as far as that is known before the run has scores.
    series_parts: dict[str, str] = Field(default_factory=dict)
    base_model: str | None = None

    @property
    def dag_id(self) -> str:
        return self.origin.dag_id if self.origin else dag_id_of(self.benchmark)

    def state_at(self, now: datetime) -> JobState | Literal["silent"]:
        """Return the job's state. One that was killed cannot say so, and is known by its missing heartbeat."""
        should_be_heard = self.state in ("queued", "running")
        return "silent" if should_be_heard and now - self.updated > SILENT_AFTER else self.state

    def training_seconds_left(self) -> float | None:
        if self.stage != "train" or self.steps is None or self.seconds_a_step is None:
            return None
        return max(self.steps - self.step, 0) * self.seconds_a_step

    def seconds_left(self, usual: dict[str, float], now: datetime) -> float | None:
        """Return the work that is left, without any wait for GPUs. `usual` has an earlier night's time by stage."""
        if not usual or self.stage not in self.stages:
            return None
        later = sum(usual.get(stage, 0) for stage in self.stages[self.stages.index(self.stage) + 1 :])
        if self.state == "finished":
            return later
        if self.state == "queued":
            return usual.get(self.stage, 0) + later
        if (own := self.training_seconds_left()) is None:
            own = max(usual.get(self.stage, 0) - (now - self.started).total_seconds(), 0)
        return own + later
