"""Two runs side by side: their measures, the tasks that flipped, and what was different."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError
from trinity_ops.evaluation import statistics
from trinity_ops.results.download import download
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.results.summary import Comparison, Evaluated, Flip, Paired, Summary
from trinity_ops.rollouts.formats.own import own_episodes
from trinity_ops.rollouts.tally import example

FLIPS_SHOWN = 5  # of those lost, and of those gained


@dataclass(frozen=True)
class Side:
    summary: Summary
    source: StoredRun | Path  # a run that is still being published has its episodes in its run folder

    @classmethod
    def of(cls, stored: StoredRun) -> "Side":
        if (summary := stored.summary()) is None or not summary.evaluated():
            raise OpsError(f"{stored} has no scores to compare: it is broken, or evaluated nothing.")
        return cls(summary, stored)

    @contextmanager
    def last_episodes(self, evaluated: Evaluated) -> Iterator[Path]:
        name = f"{evaluated.folder}/{[*evaluated.scores.models][-1]}.jsonl"
        if isinstance(self.source, Path):
            yield self.source / name
            return
        with tempfile.TemporaryDirectory() as scratch:
            download(self.source, Path(scratch), [name])
            yield Path(scratch, name)


def compare(before: Side, after: Side) -> Comparison:
    old, new = before.summary.evaluated(), after.summary.evaluated()
    paired = {name: _pair(before, old[name], after, new[name]) for name in new if name in old}
    old_measures, new_measures = _measures(before.summary), _measures(after.summary)
    was, now = _facts(before.summary), _facts(after.summary)
    same_kind = type(before.summary.results) is type(after.summary.results)
    facts = sorted(was | now if same_kind else was.keys() & now.keys())
    return Comparison(
        before=f"{before.summary.benchmark}/{before.summary.run}",
        after=f"{after.summary.benchmark}/{after.summary.run}",
        measures={
            name: (old_measures.get(name, ""), new_measures.get(name, "")) for name in old_measures | new_measures
        },
        paired={name: each for name, each in paired.items() if each},
        changes={
            name: (_shown(was.get(name)), _shown(now.get(name))) for name in facts if was.get(name) != now.get(name)
        },
    )


def _pair(before: Side, old: Evaluated, after: Side, new: Evaluated) -> Paired | None:
    """A row number means the same task only in the same data. An outside benchmark numbers its own."""
    sets = {name for name, taskset in new.held_out.items() if old.held_out.get(name) == taskset}
    if new.held_out and not sets:
        return None

    def played(path: Path) -> Iterator[Episode]:
        return (each for each in own_episodes(path, []) if not each.error and (each.taskset in sets or not sets))

    with before.last_episodes(old) as old_file, after.last_episodes(new) as new_file:
        was, now = ([msgspec.structs.replace(e, messages=[]) for e in played(path)] for path in (old_file, new_file))
        old_means, new_means = statistics.task_means(was), statistics.task_means(now)
        if not (shared := sorted(old_means.keys() & new_means.keys(), key=lambda task: (task[0], f"{task[1]:>12}"))):
            return None
        lost = [task for task in shared if new_means[task][0] < old_means[task][0]]
        gained = [task for task in shared if new_means[task][0] > old_means[task][0]]
        # Of a task's samples, show two that differ in the way that it flipped.
        solved_now = dict.fromkeys(lost[:FLIPS_SHOWN], False) | dict.fromkeys(gained[:FLIPS_SHOWN], True)
        old_shown = {
            task: e for e in played(old_file) if solved_now.get(task := (e.taskset, e.task)) == (not e.success)
        }
        new_shown = {task: e for e in played(new_file) if solved_now.get(task := (e.taskset, e.task)) == e.success}
    return Paired(
        tasks=len(shared),
        change=statistics.change(was, now).solved,
        lost=len(lost),
        gained=len(gained),
        flips=[Flip(before=example(old_shown[task]), after=example(new_shown[task])) for task in solved_now],
    )


def _measures(summary: Summary) -> dict[str, str]:
    measures, evaluated = dict[str, str](), summary.evaluated()
    for name, (scores, *_) in evaluated.items():
        last = scores.last
        shares = {"solved": last.solved.value, "kept to the format": last.well_formed, "truncated": last.truncated}
        prefix = f"{name}: " if len(evaluated) > 1 else ""
        measures |= {prefix + label: f"{share:.1%}" for label, share in shares.items() if share is not None}
        if scores.serving:
            measures["serving speed"] = f"{scores.serving.tokens_per_second:,.0f} tokens/s"
    if (results := summary.results) and results.kind == "training":
        measures["base model solved"] = f"{next(iter(results.scores.models.values())).overall.solved.value:.1%}"
        if results.training.tokens_per_second:
            measures["training throughput"] = f"{results.training.tokens_per_second:,.0f} tokens/s"
    return measures


def _facts(summary: Summary) -> dict[str, Any]:
    """All that could explain a change."""
    if (results := summary.results) is None or results.kind == "rollouts":
        return {}
    facts: dict[str, Any] = {"profile": results.profile, **results.settings}
    facts |= {f"package {name}": str(package) for name, package in results.packages.items()}
    facts |= {f"hardware {name}": value for name, value in results.hardware.items()}
    data = {
        f"{name} set {own}": each for name, ran in summary.evaluated().items() for own, each in ran.held_out.items()
    }
    if results.kind == "training":
        data["training set"] = results.data.training
        facts["base weights"] = str(next(iter(results.scores.models.values())).weights)[:12]
    else:
        facts["checkpoint"] = results.checkpoint
    return facts | {name: f"{each.rows:,} rows, {each.sha256[:12]}" for name, each in data.items()}


def _shown(value: Any) -> str:
    text = "not set" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 300 else f"{text[:300]}…"
