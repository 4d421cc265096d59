"""Gather a finished run's folder into its summary."""

from pathlib import Path

from trinity_ops.config.run import Run
from trinity_ops.errors import OpsError
from trinity_ops.evaluation.scores import BASE, SCORES_FILE, TRAINED, Scores
from trinity_ops.files import json_digest
from trinity_ops.models import weights_digest
from trinity_ops.results.summary import Data, Results, Summary, Training, Verdict
from trinity_ops.rollouts.analysis import RUN_ANALYSIS
from trinity_ops.training.result import TrainingResult


def summarize(run: Run) -> Summary:
    folder = run.folder
    training = TrainingResult.model_validate_json(_product(folder.training_result, "train"))
    scores = Scores.model_validate_json(_product(folder.evaluation / SCORES_FILE, "evaluate"))
    analysis = RUN_ANALYSIS.validate_json(_product(folder.analysis, "analyze"))
    if not ({BASE, TRAINED} <= scores.models.keys() and scores.change):
        raise OpsError(f"{folder.evaluation} has no scores for weights named {BASE} and {TRAINED}.")
    base, trained = scores.models[BASE], scores.models[TRAINED]
    if trained.weights != weights_digest(folder.model):
        raise OpsError(f"The scores are of other weights than those in {folder.model}. Evaluate again.")

    data = Data(
        training=run.training_tasks,
        held_out=run.held_out_tasks,
        held_out_also_in_training=run.held_out_also_in_training,
    )
    headline = (
        f"solved {trained.overall.solved.text('.1%')} of {trained.overall.tasks} held-out tasks; "
        f"the base model solved {base.overall.solved.value:.1%}"
    )
    timings = sorted(folder.timings.glob("[!.]*"), key=lambda path: path.stat().st_mtime)
    return Summary(
        benchmark=run.plan.benchmark,
        run=run.path.name,
        verdict=Verdict(status="new", headline=headline),
        results=Results(
            profile=run.plan.profile,
            base_model=run.plan.trinity["model.model_path"],
            options=run.plan.options,
            comparison_key=_comparison_key(run, data, scores),
            data=data,
            training=Training(steps=training.steps, episodes=training.episodes),
            scores=scores,
            analysis=analysis,
            packages=training.packages,
            hardware=training.hardware,
            stage_seconds={path.name: float(path.read_text()) for path in timings},
        ),
    )


def _product(path: Path, stage: str) -> bytes:
    if not path.exists():
        raise OpsError(f"Cannot publish before {stage} has succeeded: {path} is missing.")
    return path.read_bytes()


def _comparison_key(run: Run, data: Data, scores: Scores) -> str:
    """Equal for comparable runs. Package versions stay out, because they are what the nights test."""
    plan = run.plan
    return json_digest(
        {
            "benchmark": plan.benchmark,
            "profile": plan.profile,
            "base_weights": scores.models[BASE].weights,  # rather than its path, which may move or be overwritten
            "settings": plan.trinity | {"model.model_path": None},
            "data": data.model_dump(),
            "judging": [scores.success_rule, scores.sampling.model_dump(), plan.evaluation.samples],
        }
    )
