"""Run held-out tasks through the benchmark's own Trinity workflow."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trinity_ops.base.readers.json_lines import Row
from trinity_ops.benchmarks.repeats import copies_by_task
from trinity_ops.config.evaluation_options import for_several_samples
from trinity_ops.config.options import TASKSET
from trinity_ops.config.plan import Plan
from trinity_ops.config.server_settings import WORKFLOW_HOURS
from trinity_ops.config.setting_classes import without_seeds
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.evaluate.endpoint import request_seconds
from trinity_ops.stages.evaluate.suite import Key, RunItem, Target
from trinity_ops.trinity_adapter import guarded_reward


class WorkflowSuite:
    can_resume = True
    stall_hours = WORKFLOW_HOURS

    def __init__(self, plan: Plan, tasks: Mapping[str, list[Row]], chat_template: str | None, out: Path) -> None:
        copies_in = {name: copies_by_task(rows) for name, rows in tasks.items()}
        # A stray duplicate is no wish for samples.
        if any(all(len(copies) > 1 for copies in own) for own in copies_in.values()):
            plan = plan.model_copy(update={"evaluation": for_several_samples(plan.evaluation, plan.trinity)})
        self._plan, self._sampling = plan, Sampling.of(plan, chat_template)
        self.name, self.out, self.success_rule = plan.benchmark, out, plan.success.rule
        self.sampling: Sampling | None = self._sampling
        # A task is known by its first row, and each copy of it adds samples.
        self._rows: dict[Key | None, Row] = {
            (name, copies[0], sample): tasks[name][position]
            for name, own in copies_in.items()
            for copies in own
            for sample, position in enumerate(copies * plan.evaluation.samples)
        }
        self.episodes = len(self._rows)
        seedless = plan.model_copy(update={"trinity": without_seeds(plan.trinity)})
        self.settings: object = [
            *(part.model_dump() for part in (plan.success, plan.evaluation, self._sampling)),
            seedless.section(TASKSET.rpartition(".")[0]),  # training's seed shapes no held-out episode
            repr(tasks),
            copies_in,
        ]

    def missing(self, done: Collection[Key]) -> list[Key | None]:
        return [key for key in self._rows if key not in done]

    @contextmanager
    def runner(self, target: Target) -> Iterator[RunItem]:
        if (reward := self._plan.task_setting("default_reward_fn_type")) and "." not in reward:
            guarded_reward.load_ahead(reward)
        from trinity_ops.stages.evaluate.workers import workers  # imports Trinity, which only a replica's node needs

        def run_episode(label: str, key: Key | None) -> list[Episode]:
            assert key
            taskset, task, sample = key
            return [run(Episode(taskset=taskset, task=task, sample=sample), self._rows[key])]

        with workers(self._plan, self._sampling, target) as run:
            yield run_episode

    def describe_wait(self, target: Target) -> str:
        limit = request_seconds(self._sampling)
        where = "any replica" if target.more_replicas else target.address.base_url
        return f"the next episode on {where} to end (limit: {limit:.0f} s a reply)"
