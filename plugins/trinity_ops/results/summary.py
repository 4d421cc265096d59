"""`summary.json`: all that is known about a run, in the form that the store keeps."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from trinity_ops.config.tasksets import Taskset
from trinity_ops.evaluation.scores import Scores
from trinity_ops.rollouts.analysis import Analysis
from trinity_ops.training.provenance import Package

FORMAT_VERSION = 1


class Verdict(BaseModel):
    status: Literal["new", "broken"]  # `new`: finished, and not judged against earlier nights
    headline: str
    stage: str | None = None  # where a broken run broke


class Data(BaseModel):
    training: Taskset
    held_out: dict[str, Taskset]
    held_out_also_in_training: dict[str, list[int]]  # rows, by set


class Training(BaseModel):
    steps: int
    episodes: int


class Results(BaseModel):
    profile: str
    base_model: str
    options: dict[str, Any]
    comparison_key: str
    data: Data
    training: Training
    scores: Scores
    analysis: dict[str, Analysis]
    packages: dict[str, Package]
    hardware: dict[str, Any]
    stage_seconds: dict[str, float]


class Summary(BaseModel):
    format_version: int = FORMAT_VERSION
    benchmark: str
    run: str
    published: datetime = Field(default_factory=lambda: datetime.now(UTC))
    verdict: Verdict
    results: Results | None = None  # a broken run has none: it is never a score of zero
