"""Scores with 95% confidence intervals. The task is the unit: samples of one task are not independent."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean, stdev, variance

from scipy.special import stdtrit

from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Change, Estimate, Score

UPPER_QUANTILE = 0.975
Z = NormalDist().inv_cdf(UPPER_QUANTILE)


def score(attempts: Sequence[Episode]) -> Score:
    outcomes = [attempt for attempt in attempts if not attempt.error]
    cut_off = [outcome.truncated for outcome in outcomes if outcome.truncated is not None]
    solved, rewards = zip(*task_means(outcomes).values(), strict=True)
    formats = [outcome.well_formed for outcome in outcomes if outcome.well_formed is not None]
    return Score(
        tasks=len(solved),
        episodes=len(outcomes),
        errors=len(attempts) - len(outcomes),
        solved=share(solved, len(outcomes)),
        reward=mean(rewards),
        well_formed=fmean(formats) if formats else None,
        truncated=fmean(cut_off) if cut_off else None,
        disputed=sum(outcome.disputed for outcome in outcomes),
        verifier_timeouts=sum(outcome.verifier_timed_out for outcome in outcomes),
    )


def change(before: Sequence[Episode], after: Sequence[Episode]) -> Change:
    old, new = task_means(before), task_means(after)
    solved, reward = ([new[task][column] - old[task][column] for task in old if task in new] for column in (0, 1))
    return Change(solved=share_difference(solved), reward=mean(reward))


def share_difference(differences: Sequence[float]) -> Estimate:
    """Return Agresti and Min's interval.

    Half a made-up task in each of the four outcomes keeps ties from looking sure.
    """
    n = len(differences) + 2
    centre = sum(differences) / n
    half = Z * math.sqrt(((sum(each * each for each in differences) + 1) / n - centre**2) / n)
    value = fmean(differences)
    return Estimate(value=value, low=max(-1.0, min(value, centre - half)), high=min(1.0, max(value, centre + half)))


def share(task_shares: Sequence[float], episodes: int) -> Estimate:
    """Return Wilson's interval on the effective sample size."""
    p, n = fmean(task_shares), _effective_size(task_shares, episodes)
    centre = (p + Z * Z / (2 * n)) / (1 + Z * Z / n)
    half = Z * math.sqrt(p * (1 - p) / n + Z * Z / (4 * n * n)) / (1 + Z * Z / n)
    return Estimate(value=p, low=max(0.0, min(p, centre - half)), high=min(1.0, max(p, centre + half)))


def _effective_size(task_shares: Sequence[float], episodes: int) -> float:
    """Return the number of independent episodes that would give the spread between tasks, and at least one a task.

    A few tasks may agree by chance, so it is cut by Korn and Graubard's factor for their degrees of freedom.
    """
    tasks, p = len(task_shares), fmean(task_shares)
    if episodes == tasks or tasks == 1 or not (spread := variance(task_shares)):
        return tasks
    observed = min(episodes, tasks * p * (1 - p) / spread)
    return max(tasks, observed * (Z / float(stdtrit(tasks - 1, UPPER_QUANTILE))) ** 2)


def mean(values: Sequence[float]) -> Estimate:
    """Return the mean with Student's interval."""
    centre = fmean(values)
    if len(values) < 2:
        return Estimate(value=centre, low=None, high=None)
    half = float(stdtrit(len(values) - 1, UPPER_QUANTILE)) * stdev(values) / math.sqrt(len(values))
    return Estimate(value=centre, low=centre - half, high=centre + half)


def task_means(outcomes: Iterable[Episode]) -> dict[tuple[str, int | str], tuple[float, float]]:
    by_task = defaultdict(list)
    for outcome in outcomes:
        by_task[outcome.taskset, outcome.task].append(outcome)
    return {
        task: (fmean(bool(o.success) for o in own), fmean(o.reward or 0 for o in own)) for task, own in by_task.items()
    }
