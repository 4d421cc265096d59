"""Two runs side by side: their measures, the tasks that flipped, and what was different."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.base.provenance import MAIN_PACKAGES, SOURCE_PREFIX
from trinity_ops.records.analysis import Example
from trinity_ops.records.comparison import Comparison, Flip, Paired
from trinity_ops.records.episode import Episode, read_episodes
from trinity_ops.records.run_folder import BASE
from trinity_ops.records.summary import Evaluation, Summary
from trinity_ops.store.download import download
from trinity_ops.store.run_entry import SERVING_SPEED, TRAINING_THROUGHPUT
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.verdict import statistics

FLIPS_SHOWN = 5  # of those lost, and of those gained

_Task = tuple[str, int | str]


@dataclass(frozen=True)
class Side:
    summary: Summary
    source: StoredRun | Path  # a run that is still being published has its episodes in its run folder

    @classmethod
    def of(cls, stored: StoredRun) -> "Side":
        if (summary := stored.summary()) is None or not summary.evaluations:
            raise OpsError(f"{stored} has no scores to compare: it is broken, or evaluated nothing.")
        return cls(summary, stored)

    @contextmanager
    def last_episodes(self, evaluated: Evaluation) -> Iterator[Path]:
        name = f"{evaluated.folder}/{[*evaluated.scores.models][-1]}.jsonl"
        if isinstance(self.source, Path):
            yield self.source / name
            return
        with tempfile.TemporaryDirectory() as scratch:
            download(self.source, Path(scratch), [name])
            yield Path(scratch, name)


def compare(before: Side, after: Side) -> Comparison:
    old, new = before.summary.evaluations, after.summary.evaluations
    paired = {name: _pair(before, old[name], after, new[name]) for name in new if name in old}
    old_measures, new_measures = _measures(before.summary), _measures(after.summary)
    all_packages = all(side.summary.results and side.summary.results.lists_all_packages for side in (before, after))
    was, now = _facts(before.summary, all_packages), _facts(after.summary, all_packages)
    same_kind = _has_trained(before.summary) == _has_trained(after.summary)
    facts = sorted(was | now if same_kind else was.keys() & now.keys())
    return Comparison(
        before=f"{before.summary.benchmark}/{before.summary.run}",
        after=f"{after.summary.benchmark}/{after.summary.run}",
        measures={name: (old_measures.get(name), new_measures.get(name)) for name in old_measures | new_measures},
        paired={name: each for name, each in paired.items() if each},
        changes={name: (was.get(name), now.get(name)) for name in facts if was.get(name) != now.get(name)},
        covers_all_packages=all_packages,
    )


def _pair(before: Side, old: Evaluation, after: Side, new: Evaluation) -> Paired | None:
    """Pair two evaluations by task.

    A row number means the same task only in the same data. An external benchmark numbers its own.
    """
    sets = {name for name, taskset in new.held_out.items() if old.held_out.get(name) == taskset}
    if new.held_out and not sets:
        return None

    def finished(path: Path) -> Iterator[Episode]:
        return (each for each in read_episodes(path) if not each.error and (each.taskset in sets or not sets))

    with before.last_episodes(old) as old_file, after.last_episodes(new) as new_file:
        was, now = ([msgspec.structs.replace(e, messages=[]) for e in finished(path)] for path in (old_file, new_file))
        old_means, new_means = statistics.task_means(was), statistics.task_means(now)
        shared = sorted(old_means.keys() & new_means.keys(), key=lambda task: (task[0], f"{task[1]:>12}"))
        if not shared:
            return None
        lost = [task for task in shared if new_means[task][0] < old_means[task][0]]
        gained = [task for task in shared if new_means[task][0] > old_means[task][0]]
        # Of a task's samples, show two that differ in the way that it flipped.
        solved_now = dict.fromkeys(lost[:FLIPS_SHOWN], False) | dict.fromkeys(gained[:FLIPS_SHOWN], True)
        solved_before = {task: not solved for task, solved in solved_now.items()}
        old_shown = _one_of_each(solved_before, finished(old_file))
        new_shown = _one_of_each(solved_now, finished(new_file))
    return Paired(
        tasks=len(shared),
        change=statistics.change(was, now).solved,
        lost=len(lost),
        gained=len(gained),
        flips=[Flip(before=Example.of(old_shown[task]), after=Example.of(new_shown[task])) for task in solved_now],
        lost_tasks=_by_set(lost),
        gained_tasks=_by_set(gained),
    )


def _by_set(tasks: list[_Task]) -> dict[str, list[int | str]]:
    by_set: dict[str, list[int | str]] = {}
    for taskset, task in tasks:
        by_set.setdefault(taskset, []).append(task)
    return by_set


def _one_of_each(outcomes: dict[_Task, bool], episodes: Iterator[Episode]) -> dict[_Task, Episode]:
    """Return an episode for each of these tasks that has the given outcome."""
    return {(e.taskset, e.task): e for e in episodes if outcomes.get((e.taskset, e.task)) == bool(e.success)}


def _measures(summary: Summary) -> dict[str, float]:
    measures, evaluated = dict[str, float](), summary.evaluations
    for name, evaluation in evaluated.items():
        scores, last = evaluation.scores, evaluation.scores.last
        shares = {"solved": last.solved.value, "kept to the format": last.well_formed, "truncated": last.truncated}
        prefix = f"{name}: " if len(evaluated) > 1 else ""
        measures |= {prefix + label: share for label, share in shares.items() if share is not None}
        if scores.serving:
            measures[SERVING_SPEED] = scores.serving.tokens_per_second
    if (results := summary.results) and results.training and results.trained:
        measures["base model solved"] = results.trained.scores.first.solved.value
        if results.training.tokens_per_second:
            measures[TRAINING_THROUGHPUT] = results.training.tokens_per_second
    return measures


def _has_trained(summary: Summary) -> bool:
    return bool(summary.results and summary.results.training)


def _facts(summary: Summary, all_packages: bool) -> dict[str, Any]:
    """Return all that could explain a change."""
    if (results := summary.results) is None:
        return {}
    facts: dict[str, Any] = {"profile": results.profile, **results.settings}
    for name, package in results.packages.items():
        if all_packages:
            facts[name if name.startswith(SOURCE_PREFIX) else f"package {name}"] = str(package)
        elif name in MAIN_PACKAGES:
            facts[f"package {name}"] = str(package.model_copy(update={"digest": None}))
    facts |= {f"hardware {name}": value for name, value in results.hardware.items()}
    data = {
        f"{name} set {own}": each for name, ran in summary.evaluations.items() for own, each in ran.held_out.items()
    }
    if results.training and results.trained:
        data["training set"] = results.training.tasks
        facts["base weights"] = str(results.trained.scores.models[BASE].weights)[:12]
    else:
        facts["checkpoint"] = results.source
    return facts | {name: f"{each.rows:,} rows, {each.sha256[:12]}" for name, each in data.items()}
