"""A run in a few numbers: all that the lists show of it, and all that a later verdict needs."""

from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from trinity_ops.files import json_digest
from trinity_ops.run_folder import CHECKPOINT_RUNS, ROLLOUT_RUNS

if TYPE_CHECKING:
    from trinity_ops.results.summary import Summary


class Speed(msgspec.Struct):
    tokens_per_second: float
    setting: str  # a digest of the hardware and the load. Speeds compare only where it is equal


class Night(msgspec.Struct, kw_only=True):
    benchmark: str
    run: str
    published: datetime
    status: str
    headline: str
    dag_id: str  # whose readers may see the run
    dag_run: str | None = None
    comparison_key: str | None = None  # None unless it trained and finished
    comparison_parts: dict[str, str] = {}
    score: float | None = None
    low: float | None = None
    high: float | None = None
    tasks: int = 0
    base_score: float | None = None
    speeds: dict[str, Speed] = {}
    resumed: bool = False

    def __str__(self) -> str:
        return f"{self.benchmark}/{self.run}"


def dag_of(summary: "Summary") -> str:
    if summary.origin:
        return summary.origin.dag_id
    return summary.benchmark if summary.benchmark in (CHECKPOINT_RUNS, ROLLOUT_RUNS) else f"bench_{summary.benchmark}"


def night_of(summary: "Summary") -> Night:
    night = Night(
        benchmark=summary.benchmark,
        run=summary.run,
        published=summary.published,
        status=summary.verdict.status,
        headline=summary.verdict.headline[:400],
        dag_id=dag_of(summary),
        dag_run=summary.origin.run_id if summary.origin else None,
    )
    if (results := summary.results) is None or results.kind != "training":
        return night
    scores = results.scores
    solved = scores.last.solved
    night.comparison_key, night.comparison_parts = results.comparison_key, results.comparison_parts
    night.score, night.low, night.high, night.tasks = solved.value, solved.low, solved.high, scores.last.tasks
    night.base_score = next(iter(scores.models.values())).overall.solved.value
    night.resumed = results.training.resumed or scores.resumed
    if results.training.tokens_per_second:
        night.speeds["training throughput"] = Speed(
            results.training.tokens_per_second, json_digest(results.hardware)[:12]
        )
    if serving := scores.serving:
        night.speeds["serving speed"] = Speed(
            serving.tokens_per_second, json_digest([serving.hardware, serving.load])[:12]
        )
    return night
