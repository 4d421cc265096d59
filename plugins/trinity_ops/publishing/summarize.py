"""Gather a finished run's folder into its summary."""

from itertools import islice
from pathlib import Path
from typing import Any

from trinity_ops import provenance
from trinity_ops.config import dotted
from trinity_ops.config.outside import OutsideBenchmark
from trinity_ops.config.plan import Plan
from trinity_ops.config.run import CheckpointRun, Run
from trinity_ops.errors import OpsError
from trinity_ops.evaluation.scores import SCORES_FILE, Scores
from trinity_ops.files import json_digest
from trinity_ops.models import weights_digest
from trinity_ops.results.summary import CheckpointResults, Data, Summary, Training, TrainingResults, Verdict
from trinity_ops.rollouts.analysis import ANALYSES
from trinity_ops.rollouts.formats.own import own_episodes
from trinity_ops.rollouts.tally import example
from trinity_ops.run_folder import BASE, CHECKPOINT_RUNS, TRAINED, RunFolder
from trinity_ops.training.result import TrainingResult

DISPUTES_SHOWN = 10


def summarize_training(run: Run) -> Summary:
    """Its verdict is still to be given."""
    folder, plan = run.folder, run.plan
    training = TrainingResult.model_validate_json(_product(folder.training_result, "train"))
    scores = _scores(folder.evaluation, {TRAINED: weights_digest(folder.model)})
    if list(scores.models) != [BASE, TRAINED]:
        raise OpsError(f"{folder.evaluation} has no scores for weights named {BASE} and {TRAINED}, in that order.")
    data = Data(
        training=run.training_tasks,
        held_out=run.held_out_tasks,
        held_out_also_in_training=run.held_out_also_in_training,
    )
    # Equal for comparable runs. Package versions stay out, because they are what the nights test.
    parts = {
        "profile": plan.profile,
        "base model": scores.models[BASE].weights,  # rather than its path, which may move or be overwritten
        "settings": plan.trinity | {"model.model_path": None},
        "data": data.model_dump(),
        "judging": [scores.model_dump(include={"success_rule", "sampling"}), plan.evaluation.samples],
    }
    disputed = (episode for episode in own_episodes(folder.evaluation / f"{TRAINED}.jsonl", []) if episode.disputed)
    results = TrainingResults(
        **_common(folder),
        profile=plan.profile,
        options=plan.options,
        settings=_settings(plan),
        packages=training.packages,
        hardware=training.hardware,
        base_model=plan.trinity["model.model_path"],
        comparison_key=json_digest([plan.benchmark, parts])[:32],
        comparison_parts={name: json_digest(part)[:8] for name, part in parts.items()},
        data=data,
        training=Training(**training.model_dump(include=set(Training.model_fields))),
        scores=scores,
        disputed=[example(episode) for episode in islice(disputed, DISPUTES_SHOWN)],
    )
    verdict = Verdict(status="new", headline="")
    return Summary(benchmark=plan.benchmark, run=run.path.name, verdict=verdict, results=results)


def summarize_checkpoint(run: CheckpointRun) -> Summary:
    *_, (label, last) = run.models.items()
    digests = {label: weights_digest(last.folder)}
    plans = {each.name if isinstance(each, OutsideBenchmark) else each.benchmark: each for each in run.plan.benchmarks}
    results = CheckpointResults(
        **_common(run.folder),
        profile=run.plan.profile,
        options=run.plan.options,
        settings={f"{name}: {key}": value for name, plan in plans.items() for key, value in _settings(plan).items()},
        packages=provenance.packages(),
        hardware={},
        checkpoint=run.plan.wanted.checkpoint,
        steps={label: model.step for label, model in run.models.items()},
        scores={name: _scores(run.folder.evaluation / name, digests) for name in plans},
        held_out=run.held_out_tasks,
    )
    results.hardware = next((each.serving.hardware for each in results.scores.values() if each.serving), {})
    solved = "; ".join(f"{name} {scores.last.solved.text('.1%')}" for name, scores in results.scores.items())
    headline = f"{results.checkpoint}{'' if last.step is None else f' at step {last.step}'} solved {solved}"
    verdict = Verdict(status="new", headline=headline)
    return Summary(benchmark=CHECKPOINT_RUNS, run=run.path.name, verdict=verdict, results=results)


def _common(folder: RunFolder) -> dict[str, Any]:
    timings = sorted(folder.timings.glob("[!.]*"), key=lambda path: path.stat().st_mtime)
    return {
        "analysis": ANALYSES.validate_json(_product(folder.analysis, "analyze")),
        "stage_seconds": {path.name: float(path.read_text()) for path in timings},
    }


def _settings(plan: Plan | OutsideBenchmark) -> dict[str, Any]:
    if isinstance(plan, OutsideBenchmark):
        return plan.model_dump(exclude={"kind", "name", "description"})
    return plan.trinity | dotted.flatten(plan.model_dump(include={"success", "evaluation"}))


def _scores(folder: Path, digests: dict[str, str]) -> Scores:
    scores = Scores.model_validate_json(_product(folder / SCORES_FILE, "evaluate"))
    for label, digest in digests.items():
        if label not in scores.models or scores.models[label].weights != digest:
            raise OpsError(f"The scores in {folder} are of other weights than the run's {label} ones. Evaluate again.")
    return scores


def _product(path: Path, stage: str) -> bytes:
    if not path.exists():
        raise OpsError(f"Cannot publish before {stage} has succeeded: {path} is missing.")
    return path.read_bytes()
