"""avg@k, pass@k and maj@k: what k samples of a task give on average, at best, and by their vote."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Estimate
from trinity_ops.verdict.statistics import share


def at_k(attempts: Sequence[Episode]) -> dict[str, Estimate]:
    """Return the figures by name. k is the fewest samples that any task was given.

    A task that lost samples to errors counts with those that are left.
    """
    by_task = defaultdict[tuple[str, int | str], list[Episode]](list)
    for attempt in sorted(attempts, key=lambda each: each.sample):
        by_task[attempt.taskset, attempt.task].append(attempt)
    finished = {task: [each for each in own if not each.error] for task, own in by_task.items()}
    tasks = [own for own in finished.values() if own]
    k = min(len(by_task[task]) for task, own in finished.items() if own)
    figures = {
        f"avg@{k}": share([_share_solved(own) for own in tasks], sum(map(len, tasks))),
        f"pass@{k}": share([_chance_of_a_success(own, k) for own in tasks], len(tasks)),
    }
    if all(each.vote is not None for own in tasks for each in own):
        figures[f"maj@{k}"] = share([_majority_is_right(own[:k]) for own in tasks], len(tasks))
    return figures


def _share_solved(samples: Sequence[Episode]) -> float:
    return fmean(bool(each.success) for each in samples)


def _chance_of_a_success(samples: Sequence[Episode], k: int) -> float:
    """Return the chance that k of these samples, drawn without replacement, hold a success."""
    failures, drawn = sum(not each.success for each in samples), min(k, len(samples))
    return 1 - math.comb(failures, drawn) / math.comb(len(samples), drawn)


def _majority_is_right(samples: Sequence[Episode]) -> float:
    """Return the chance that the commonest answer is right, if a tie is drawn by lot. No answer is no vote."""
    voters = defaultdict[str, list[Episode]](list)
    for each in samples:
        if each.vote:
            voters[each.vote].append(each)
    most = max(map(len, voters.values()), default=0)
    return fmean([_share_solved(own) for own in voters.values() if len(own) == most] or [0.0])
