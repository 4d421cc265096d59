"""A run's held-out scores and verdict, under the names that they have in Weights & Biases and MLflow."""

import re

from trinity_ops.records.run_folder import RunFolder
from trinity_ops.records.scores import Change, Score
from trinity_ops.records.summary import Summary
from trinity_ops.trinity_adapter.trackers import send_results

_REFUSED_BY_MLFLOW = re.compile(r"[^\w-]")


def send_to_trackers(folder: RunFolder, summary: Summary, report: str) -> None:
    results = summary.results
    if not (results and results.training and results.trained):
        return
    scores, numbers = results.trained.scores, dict[str, float]()
    for label, model in scores.models.items():
        numbers |= _numbers(f"held_out/{label}", model.overall)
        if len(model.by_taskset) > 1:
            for taskset, score in model.by_taskset.items():
                numbers |= _numbers(f"held_out/{label}/sets/{_REFUSED_BY_MLFLOW.sub('_', taskset)}", score)
    if scores.change:
        numbers |= _numbers("held_out/change", scores.change)
    texts = {"verdict/status": summary.verdict.status, "verdict/headline": summary.verdict.headline}
    send_results(folder, results.training.steps, numbers, texts | {"verdict/report": report})


def _numbers(prefix: str, score: Score | Change) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for measure, estimate in {"solved": score.solved, "reward": score.reward}.items():
        ends = {measure: estimate.value, f"{measure}_low": estimate.low, f"{measure}_high": estimate.high}
        numbers |= {f"{prefix}/{name}": value for name, value in ends.items() if value is not None}
    return numbers
