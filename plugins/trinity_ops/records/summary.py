"""`summary.json`: all that is known about a run, in the form that the store keeps."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field, computed_field

from trinity_ops.base.files import json_digest
from trinity_ops.base.provenance import Package
from trinity_ops.config import setting_classes
from trinity_ops.config.options import ENGINE
from trinity_ops.config.run_plan import RunTags
from trinity_ops.records import FORMAT_VERSION
from trinity_ops.records.analysis import Analysis, Example
from trinity_ops.records.comparison import Comparison
from trinity_ops.records.scores import Scores, ServingSpeed
from trinity_ops.records.series import series_parts
from trinity_ops.records.taskset import Taskset
from trinity_ops.records.verdict import Verdict


class Evaluation(BaseModel):
    """One benchmark, scored for each of the run's weights."""

    scores: Scores
    held_out: dict[str, Taskset]  # empty for an external benchmark
    folder: str  # of its episodes, within the published run


class Training(BaseModel):
    steps: int
    episodes: int
    tokens_per_second: float | None
    resumed: bool
    tasks: Taskset
    held_out_also_in_training: dict[str, list[int]]  # rows, by held-out set


class Results(BaseModel):
    """A run has optional training, and any number of evaluations and analyses."""

    source: str  # what it started from: a base model, a checkpoint or a dump
    profile: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)  # by dotted key
    packages: dict[str, Package] = Field(default_factory=dict)
    lists_all_packages: bool = False  # and not only the main ones
    hardware: dict[str, Any] = Field(default_factory=dict)
    stage_seconds: dict[str, float] = Field(default_factory=dict)
    training: Training | None = None
    steps: dict[str, int | None] = Field(default_factory=dict)  # the checkpoint's step, by the weights' label
    evaluations: dict[str, Evaluation] = Field(default_factory=dict)  # by benchmark
    analysis: dict[str, Analysis]
    disputed: list[Example] = Field(default_factory=list)  # a few episodes that the reward and the verifier differ on

    @property
    def trained(self) -> Evaluation | None:
        """The evaluation of the benchmark that the run trained on."""
        return next(iter(self.evaluations.values())) if self.training else None

    @property
    def placement(self) -> dict[str, Any]:
        """The settings that change the run's speed and not its score."""
        return setting_classes.placement(self.settings)

    @property
    def seed(self) -> int | None:
        """The seed of the training rollouts."""
        return self.settings.get(setting_classes.SEEDS[0]) if self.training else None

    @property
    def gpu_hours(self) -> float | None:
        """What training and serving held, without the wait for it. It is unknown unless both were timed."""
        nodes, gpus_each = (self.settings.get(f"cluster.{key}") for key in ("node_num", "gpu_per_node"))
        seconds = self.stage_seconds
        if not (nodes and gpus_each and {"train", "evaluate"} <= seconds.keys()):
            return None
        replicas = self.trained.scores.replicas if self.trained else 1
        serving_gpus = replicas * self.settings.get(f"{ENGINE}.tensor_parallel_size", 1)
        serving_seconds = seconds.get("serve", 0) + seconds["evaluate"]
        return float(nodes * gpus_each * seconds["train"] + serving_gpus * serving_seconds) / 3600

    @property
    def serving(self) -> ServingSpeed | None:
        """One server serves all evaluations, and is timed once."""
        return next((each.scores.serving for each in self.evaluations.values()), None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def comparison_parts(self) -> dict[str, str]:
        return series_parts(self)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def comparison_key(self) -> str | None:
        """Equal for the runs of one series. It is computed anew whenever a summary is read."""
        return json_digest(self.comparison_parts)[:32] if self.training else None

    # These three keys of the manual repeat the above for programs that read the summary. We never read them back.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> str:
        return "training" if self.training else "checkpoint" if self.evaluations else "rollouts"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def scores(self) -> Scores | dict[str, Scores]:
        return self.trained.scores if self.trained else {name: each.scores for name, each in self.evaluations.items()}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def data(self) -> dict[str, Any] | None:
        if not (self.training and self.trained):
            return None
        return {
            "training": self.training.tasks,
            "held_out": self.trained.held_out,
            "held_out_also_in_training": self.training.held_out_also_in_training,
        }


class Origin(BaseModel):
    dag_id: str
    run_id: str
    map_index: int = -1  # of the task that broke the run, if that is in a mapped task group


class Summary(RunTags):
    format_version: int = FORMAT_VERSION
    benchmark: str
    run: str
    origin: Origin | None = None  # None for a run that was published by hand
    published: datetime = Field(default_factory=lambda: datetime.now(UTC))
    verdict: Verdict
    comparison: Comparison | None = None  # with the latest baseline night, or else the nearest earlier run
    code_changes: list[str] = Field(default_factory=list)  # lines, for a run that regressed or broke
    results: Results | None = None  # a broken run has none: it is never a score of zero

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        return self.results.evaluations if self.results else {}
