"""A run in a few numbers: all that the lists show of it, and all that a later verdict needs."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Final

import msgspec

from trinity_ops.base.files import json_digest
from trinity_ops.config.names import dag_id_of

if TYPE_CHECKING:
    from trinity_ops.records.summary import Summary


TRAINING_THROUGHPUT: Final = "training throughput"
SERVING_SPEED: Final = "serving speed"
SPEEDS: Final = (TRAINING_THROUGHPUT, SERVING_SPEED)
UNHEALTHY: Final = ("regressed", "broken")


class Speed(msgspec.Struct):
    tokens_per_second: float
    setting: str  # a digest of the hardware, the placement and the load. Speeds compare only where it is equal


class RunEntry(msgspec.Struct, kw_only=True):
    benchmark: str
    run: str
    published: datetime
    status: str
    headline: str
    stage: str | None = None  # where a broken run broke, without any task group
    purpose: str
    group: str | None = None
    label: str | None = None
    code: dict[str, str] = {}  # each package under test, with its commit or version
    ran_other_code: bool = False  # than the site's own
    trial: str | None = None
    dag_id: str  # whose readers may see the run
    dag_run: str | None = None
    comparison_key: str | None = None  # None unless it trained and finished
    comparison_parts: dict[str, str] = {}
    score: float | None = None
    low: float | None = None
    high: float | None = None
    tasks: int = 0
    rerun_scores: list[float] = []  # with other seeds, when the night was doubtful
    base_score: float | None = None
    is_below_base: bool = False  # clearly, paired by task
    speeds: dict[str, Speed] = {}
    statuses: dict[str, str] = {}  # of the score and of each speed by itself
    resumed: bool = False
    options: dict[str, Any] = {}
    seed: int | None = None
    gpu_hours: float | None = None

    def __str__(self) -> str:
        return f"{self.benchmark}/{self.run}"


def dag_of(summary: "Summary") -> str:
    return summary.origin.dag_id if summary.origin else dag_id_of(summary.benchmark)


def entry_of(summary: "Summary") -> RunEntry:
    entry = RunEntry(
        benchmark=summary.benchmark,
        run=summary.run,
        published=summary.published,
        status=summary.verdict.status,
        headline=summary.verdict.headline[:400],
        dag_id=dag_of(summary),
        dag_run=summary.origin.run_id if summary.origin else None,
        stage=summary.verdict.stage and summary.verdict.stage.rpartition(".")[2],
        purpose=summary.purpose,
        group=summary.group,
        label=summary.label,
        code=summary.pinned_code(),
        ran_other_code=not all(code.is_sites_own for code in summary.code.values()),
        trial=summary.trial,
        options=summary.results.options if summary.results else {},
    )
    results = summary.results
    if not (results and results.training and results.trained):
        return entry
    scores, training = results.trained.scores, results.training
    entry.comparison_key, entry.comparison_parts = results.comparison_key, results.comparison_parts
    entry.score, entry.low, entry.high = scores.last.solved.value, scores.last.solved.low, scores.last.solved.high
    entry.tasks, entry.base_score = scores.last.tasks, scores.first.solved.value
    entry.is_below_base = bool(scores.change and (scores.change.solved.high or 0) < 0)
    entry.rerun_scores = list(summary.verdict.reruns.values())
    entry.statuses = {check.measure: check.status or "new" for check in summary.verdict.checks}
    failed = {bound.measure for bound in summary.verdict.bounds if bound.status == "failed"}
    if entry.is_below_base or failed & {"score", "gain"}:
        entry.statuses["score"] = "regressed"
    entry.seed, entry.gpu_hours = results.seed, results.gpu_hours
    placement = results.placement
    entry.resumed = training.resumed or scores.resumed
    if training.tokens_per_second:
        setting = json_digest([results.hardware, placement])[:12]
        entry.speeds[TRAINING_THROUGHPUT] = Speed(training.tokens_per_second, setting)
    if serving := scores.serving:
        setting = json_digest(
            [serving.hardware, serving.load, placement.get("explorer.rollout_model.tensor_parallel_size")]
        )[:12]
        entry.speeds[SERVING_SPEED] = Speed(serving.tokens_per_second, setting)
    return entry
