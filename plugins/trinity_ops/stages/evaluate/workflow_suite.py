"""Run held-out tasks through the benchmark's own Trinity workflow."""

from collections.abc import Collection, Generator, Mapping
from pathlib import Path

from trinity_ops.base.readers.json_lines import Row
from trinity_ops.benchmarks.repeats import copies_by_task
from trinity_ops.config.evaluation_options import for_several_samples
from trinity_ops.config.options import TASKSET
from trinity_ops.config.plan import Plan
from trinity_ops.config.setting_classes import without_seeds
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.evaluate.suite import Key, Target
from trinity_ops.stages.evaluate.workers import workers


class WorkflowSuite:
    can_resume = True

    def __init__(self, plan: Plan, tasks: Mapping[str, list[Row]], chat_template: str | None, out: Path) -> None:
        self._copies = {name: copies_by_task(rows) for name, rows in tasks.items()}
        # A stray duplicate is no wish for samples.
        if any(all(len(copies) > 1 for copies in own) for own in self._copies.values()):
            plan = plan.model_copy(update={"evaluation": for_several_samples(plan.evaluation, plan.trinity)})
        self._plan, self._tasks, self._sampling = plan, tasks, Sampling.of(plan, chat_template)
        self.name, self.out, self.success_rule = plan.benchmark, out, plan.success.rule
        self.sampling: Sampling | None = self._sampling
        self.episodes = sum(map(len, tasks.values())) * plan.evaluation.samples
        seedless = plan.model_copy(update={"trinity": without_seeds(plan.trinity)})
        self.settings: object = [
            *(part.model_dump() for part in (plan.success, plan.evaluation, self._sampling)),
            seedless.section(TASKSET.rpartition(".")[0]),  # training's seed shapes no held-out episode
            repr(tasks),
            self._copies,
        ]

    def run(self, target: Target, label: str, done: Collection[Key]) -> Generator[Episode, None, None]:
        # A task is known by its first row, and each copy of it adds samples.
        todo = [
            (Episode(taskset=name, task=copies[0], sample=sample), self._tasks[name][position])
            for name, own in self._copies.items()
            for copies in own
            for sample, position in enumerate(copies * self._plan.evaluation.samples)
            if (name, copies[0], sample) not in done
        ]
        with workers(self._plan, target.base_url, target.model, self._sampling, target.concurrency) as run_all:
            yield from run_all(todo)
