"""Gather a finished run's folder into its results."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from trinity_ops.base import provenance
from trinity_ops.base.errors import OpsError
from trinity_ops.base.models import weights_digest
from trinity_ops.config import dotted
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.config.plan import Plan
from trinity_ops.records.analysis import ANALYSES, Example
from trinity_ops.records.episode import read_episodes
from trinity_ops.records.run import Run
from trinity_ops.records.run_folder import BASE, TRAINED
from trinity_ops.records.scores import SCORES_FILE, Scores
from trinity_ops.records.summary import Evaluation, Results, Training
from trinity_ops.records.training import TrainingResult
from trinity_ops.store.known_digests import KnownDigest

DISPUTES_SHOWN = 10


def gather_results(run: Run) -> Results:
    plan, folder = run.plan, run.folder
    trained = TrainingResult.model_validate_json(_output_of("train", folder.training_result)) if run.training else None
    results = Results(
        source=_source(run),
        profile=plan.profile,
        options=plan.options,
        settings=_settings(run),
        steps={label: weights.step for label, weights in run.weights.items()},
        evaluations=_evaluations(run),
        analysis=ANALYSES.validate_json(_output_of("analyze", folder.analysis)),
        stage_seconds=folder.stage_seconds(),
    )
    if trained:
        _add_training(results, run, trained)
    elif plan.benchmarks:
        modules = {module for each in plan.trinity_benchmarks.values() for module in each.modules()}
        results.packages, results.lists_all_packages = provenance.packages(modules), True
        results.hardware = results.serving.hardware if results.serving else {}
    return results


def _add_training(results: Results, run: Run, trained: TrainingResult) -> None:
    plan, inputs = run.require_training()
    scores = results.evaluations[plan.benchmark].scores
    if list(scores.models) != [BASE, TRAINED]:
        raise OpsError(f"{run.folder.evaluation} has no scores for weights named {BASE} and {TRAINED}, in that order.")
    results.hardware = trained.hardware
    results.packages, results.lists_all_packages = trained.packages, trained.lists_all_packages
    results.training = Training(
        **trained.model_dump(include={"steps", "episodes", "tokens_per_second", "resumed"}),
        tasks=inputs.tasks,
        held_out_also_in_training=inputs.held_out_also_in_training,
    )
    disputed = (episode for episode in read_episodes(run.folder.evaluation / f"{TRAINED}.jsonl") if episode.disputed)
    results.disputed = [Example.of(episode) for episode in islice(disputed, DISPUTES_SHOWN)]


def _source(run: Run) -> str:
    if run.plan.training:
        return str(run.plan.training.trinity["model.model_path"])
    return run.plan.checkpoint.checkpoint if run.plan.checkpoint else str(run.plan.dump)


def _settings(run: Run) -> dict[str, Any]:
    """Return every benchmark's settings by dotted key. Those that have a subfolder have their name before each key."""
    settings: dict[str, Any] = {}
    for name, plan in run.plan.benchmarks.items():
        prefix = f"{name}: " if run.subfolder(name) else ""
        settings |= {prefix + key: value for key, value in _settings_of(plan).items()}
    return settings


def _settings_of(plan: Plan | ExternalBenchmark) -> dict[str, Any]:
    if isinstance(plan, ExternalBenchmark):
        return plan.model_dump(exclude={"name", "description"})
    return plan.trinity | dotted.flatten(plan.model_dump(include={"success", "evaluation"}))


def _evaluations(run: Run) -> dict[str, Evaluation]:
    folders = {name: run.folder.evaluation / run.subfolder(name) for name in run.plan.benchmarks}
    scores = {
        name: Scores.model_validate_json(_output_of("evaluate", folder / SCORES_FILE))
        for name, folder in folders.items()
    }
    for label, model in list(run.weight_folders().items())[-1:]:  # the one that is published
        digest = KnownDigest.of_weights(run.folder, model).recall(partial(weights_digest, model))
        for name, scored in scores.items():
            if label not in scored.models or scored.models[label].weights != digest:
                raise OpsError(
                    f"The scores in {folders[name]} are of other weights than the run's {label} ones. Evaluate again."
                )
    return {
        name: Evaluation(
            scores=scores[name], held_out=run.held_out.get(name, {}), folder=str(path.relative_to(run.path))
        )
        for name, path in folders.items()
    }


def _output_of(stage: str, path: Path) -> bytes:
    if not path.exists():
        raise OpsError(f"Cannot publish before {stage} has succeeded: {path} is missing.")
    return path.read_bytes()
