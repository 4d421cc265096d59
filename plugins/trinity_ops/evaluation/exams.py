"""Make the exams of a run folder, or of a benchmark by itself."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from trinity_ops import models
from trinity_ops.config.outside import OutsideBenchmark
from trinity_ops.config.plan import Plan
from trinity_ops.config.run import CheckpointRun, Run
from trinity_ops.config.tasksets import Tasksets, read_tasks
from trinity_ops.evaluation import guarded_reward
from trinity_ops.evaluation.exam import Exam
from trinity_ops.evaluation.outside_exam import OutsideExam
from trinity_ops.reading.tables import Row
from trinity_ops.run_folder import RunFolder


def exams_of_run(run: Run | CheckpointRun, out: Path) -> list[Exam]:
    if isinstance(run, Run):
        return [_workflow_exam(run.plan, _stored(run.folder, run.held_out_tasks), run.base_model, out)]
    model = next(iter(run.models.values())).folder

    def exam(plan: Plan | OutsideBenchmark) -> Exam:
        if isinstance(plan, OutsideBenchmark):
            return OutsideExam(plan, out / plan.name)
        tasks = _stored(run.folder, run.held_out_tasks[plan.benchmark], plan.benchmark)
        return _workflow_exam(plan, tasks, model, out / plan.benchmark)

    return [exam(each) for each in run.plan.benchmarks]


def exam_of_benchmark(plan: Plan | OutsideBenchmark, out: Path) -> Exam:
    if isinstance(plan, OutsideBenchmark):
        return OutsideExam(plan, out)
    return _workflow_exam(plan, Tasksets(plan, Path.home() / ".cache" / "trinity-ops").held_out(), None, out)


def _stored(folder: RunFolder, names: Iterable[str], benchmark: str = "") -> dict[str, list[Row]]:
    return {name: list(read_tasks(folder.held_out_tasks(name, benchmark))) for name in names}


def _workflow_exam(plan: Plan, tasks: Mapping[str, list[Row]], model: Path | None, out: Path) -> Exam:
    if (reward := plan.task_setting("default_reward_fn_type")) and "." not in reward:
        guarded_reward.load_ahead(reward)
    from trinity_ops.evaluation.workflow_exam import WorkflowExam  # an outside benchmark needs no Trinity

    return WorkflowExam(plan, tasks, models.chat_template(model) if model else None, out)
