"""The evaluate stage's two ways in: a run folder, or one benchmark by itself."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from trinity_ops.base import models, provenance
from trinity_ops.benchmarks.tasksets import Tasksets, read_tasks
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.config.plan import Plan
from trinity_ops.records.run import Run
from trinity_ops.records.scores import Scores
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.external_suite import ExternalSuite
from trinity_ops.stages.evaluate.suite import EvalSuite, Target
from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite
from trinity_ops.stages.serve import restarts
from trinity_ops.stages.serve.speed import LOADS, Load

_TASK_CACHE = Path("~/.cache/trinity-ops")  # a run has its own, in the run root


def evaluate_run(
    run: Run, target: Target, weights: Mapping[str, Path], out: Path | None = None, speed: bool | None = None
) -> dict[str, Scores]:
    """Evaluate `weights` with the run's settings, tasks and chat template. Return the scores by benchmark."""
    run.require_server()
    first_model = next(iter(run.weight_folders().values()))
    suites: list[EvalSuite] = []
    for name, plan in run.plan.benchmarks.items():
        folder = (out or run.folder.evaluation) / run.subfolder(name)
        if isinstance(plan, ExternalBenchmark):
            suites.append(ExternalSuite(plan, folder))
        else:
            tasks = {each: list(read_tasks(run.held_out_file(name, each))) for each in run.held_out[name]}
            suites.append(WorkflowSuite(plan, tasks, models.chat_template(first_model), folder))
    if run.plan.trial and run.plan.training:
        code = provenance.packages_digest(run.plan.training.modules())
        target = replace(target, shared_base=run.folder.base_episodes / code)
    return evaluate(suites, target, weights, _load(str(run.plan.profile), target, speed))


def evaluate_benchmark(
    plan: Plan | ExternalBenchmark,
    profile: str,
    target: Target,
    weights: Mapping[str, Path],
    out: Path,
    speed: bool | None = None,
) -> dict[str, Scores]:
    if isinstance(plan, ExternalBenchmark):
        suite: EvalSuite = ExternalSuite(plan, out)
    else:
        suite = WorkflowSuite(plan, Tasksets(plan, _TASK_CACHE.expanduser()).held_out(), None, out)
    return evaluate([suite], target, weights, _load(profile, target, speed))


def _load(profile: str, target: Target, speed: bool | None) -> Load | None:
    """Return the load to time the server with. By default, only a server of ours is timed."""
    is_timed = restarts.is_ours_anywhere(target.address) if speed is None else speed
    return LOADS[profile] if is_timed else None
