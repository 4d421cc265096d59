"""`summary.json`: all that is known about a run, in the form that the store keeps."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from trinity_ops.config.tasksets import Taskset
from trinity_ops.evaluation.scores import Estimate, Scores
from trinity_ops.provenance import Package
from trinity_ops.results.manifest import FORMAT_VERSION
from trinity_ops.rollouts.analysis import Analysis, Example

Status = Literal["improved", "steady", "regressed", "new", "broken"]


class Check(BaseModel):
    """One measure against the baseline nights. All but `value` is None where it was not judged."""

    measure: Literal["score", "training throughput", "serving speed"]
    value: float
    nights: int
    status: Literal["improved", "steady", "regressed"] | None = None
    usual: float | None = None
    smallest_drop: float | None = None  # that counts as a regression: a difference for the score, else a share
    remark: str | None = None  # why it was not judged

    def amount(self, value: float | None) -> str:
        return "" if value is None else f"{value:.1%}" if self.measure == "score" else f"{value:,.0f} tokens/s"

    def drop(self) -> str:
        if self.smallest_drop is None:
            return ""
        return f"{self.smallest_drop * 100:.1f} points" if self.measure == "score" else f"{self.smallest_drop:.0%}"

    def text(self) -> str:
        if self.status is None:
            return f"{self.measure} {self.amount(self.value)}: not judged, as {self.remark}"
        return (
            f"{self.measure} {self.amount(self.value)} against {self.amount(self.usual)} over {self.nights} nights: "
            f"{self.status}; a drop of {self.drop()} would show"
        )


class Flip(BaseModel):
    before: Example
    after: Example


class Paired(BaseModel):
    """Two runs on the tasks that they share."""

    tasks: int
    change: Estimate  # in the share solved
    lost: int  # tasks solved less often than before
    gained: int
    flips: list[Flip]  # the first few of each kind


class Comparison(BaseModel):
    before: str  # <benchmark>/<run>
    after: str
    measures: dict[str, tuple[str, str]]
    paired: dict[str, Paired]  # by benchmark
    changes: dict[str, tuple[str, str]]  # in packages, settings, data and hardware

    def reasons(self) -> list[str]:
        lines = [
            f"{name}: {each.change.text('+.1%')} over {each.tasks} shared tasks; {each.lost} lost, {each.gained} gained"
            for name, each in self.paired.items()
        ] or ["the two runs share no held-out set, so no task can be paired"]
        lines += [f"{name}: {old} -> {new}" for name, (old, new) in (self.measures | self.changes).items()]
        return lines if self.changes else [*lines, "no change in packages, settings, data or hardware"]


class Verdict(BaseModel):
    status: Status
    headline: str
    stage: str | None = None  # where a broken run broke
    checks: list[Check] = Field(default_factory=list)
    baseline: list[str] = Field(default_factory=list)  # the runs that the score was judged against
    control: str | None = None  # what the base model's score says about the evaluation itself


class Evaluated(NamedTuple):
    scores: Scores
    held_out: dict[str, Taskset]
    folder: str  # of its episodes, within the published run


class _Results(BaseModel):
    analysis: dict[str, Analysis]

    def evaluated(self, benchmark: str) -> dict[str, Evaluated]:
        return {}


class RolloutResults(_Results):
    kind: Literal["rollouts"] = "rollouts"
    source: str


class _ClusterResults(_Results):
    profile: str
    options: dict[str, Any]
    settings: dict[str, Any]  # by dotted key
    packages: dict[str, Package]
    hardware: dict[str, Any]
    stage_seconds: dict[str, float]


class CheckpointResults(_ClusterResults):
    kind: Literal["checkpoint"] = "checkpoint"
    checkpoint: str
    steps: dict[str, int | None]  # by the weights' label
    scores: dict[str, Scores]  # by benchmark
    held_out: dict[str, dict[str, Taskset]]

    def evaluated(self, benchmark: str) -> dict[str, Evaluated]:
        return {
            name: Evaluated(scores, self.held_out.get(name, {}), f"evaluation/{name}")
            for name, scores in self.scores.items()
        }


class Data(BaseModel):
    training: Taskset
    held_out: dict[str, Taskset]
    held_out_also_in_training: dict[str, list[int]]  # rows, by set


class Training(BaseModel):
    steps: int
    episodes: int
    tokens_per_second: float | None
    resumed: bool


class TrainingResults(_ClusterResults):
    kind: Literal["training"] = "training"
    base_model: str
    comparison_key: str
    comparison_parts: dict[str, str]  # a digest of each thing that the key covers
    data: Data
    training: Training
    scores: Scores
    disputed: list[Example]  # the first few episodes on which the training reward and the verifier disagree

    def evaluated(self, benchmark: str) -> dict[str, Evaluated]:
        return {benchmark: Evaluated(self.scores, self.data.held_out, "evaluation")}


class Origin(BaseModel):
    dag_id: str
    run_id: str


class Summary(BaseModel):
    format_version: int = FORMAT_VERSION
    benchmark: str
    run: str
    origin: Origin | None = None  # None for a run that was published by hand
    published: datetime = Field(default_factory=lambda: datetime.now(UTC))
    verdict: Verdict
    comparison: Comparison | None = None  # with the latest baseline night, or else the nearest earlier run
    # A broken run has none: it is never a score of zero.
    results: Annotated[TrainingResults | CheckpointResults | RolloutResults, Field(discriminator="kind")] | None = None

    def evaluated(self) -> dict[str, Evaluated]:
        return self.results.evaluated(self.benchmark) if self.results else {}
