"""Keep a probability for each commit of being the first bad one. docs/reference/experiments.md has the method.

Commits are numbered from 0, which is believed good, to the last, which is believed bad. Lower values are worse.
"""

import math
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import entr, softmax

from trinity_ops.experiments.levels import Collapses as Collapses
from trinity_ops.experiments.levels import Level as Level
from trinity_ops.experiments.levels import Levels as Levels
from trinity_ops.experiments.likelihoods import Fit, Flags, Floats, fit_binary, fit_continuous

CONFIDENCE = 0.95
NOT_THE_CODE_PRIOR = 0.15  # half that every commit is bad today, and half that none is

Kind = Literal["continuous", "binary"]
Integers = NDArray[np.intp]


class Measurement(NamedTuple):
    commit: int
    value: float  # for a crash or a check, 1 is a pass and 0 a failure
    is_fresh: bool = True  # an older run may predate a change in the environment, so it cannot rule one out


class Belief(BaseModel):
    probabilities: list[float]  # by commit, of being the first bad one. Commit 0 has none
    not_the_code: float  # that all commits behave alike today
    next_commit: int | None  # where a run tells most. None when no more are needed, or none would help


class Conclusion(BaseModel):
    """`undecided` is a range that falls short of 95%, because the code may not be the cause."""

    outcome: Literal["commit", "range", "not the code", "undecided"]
    probability: float  # of the outcome
    first: int | None = None  # the first bad commit lies from `first` to `last`, both included
    last: int | None = None
    likeliest: int | None = None
    not_the_code: float


class _Hypotheses(NamedTuple):
    """Each has an entry for each hypothesis. The first ones blame commits 1, 2 and so on, and the rest do not."""

    first_bad_today: Integers  # 0 if all are bad, and one past the last commit if none is
    first_bad_earlier: Integers  # for the runs that are not fresh
    prior: Floats


def default_budget(commits: int) -> int:
    """Return the most runs that a bisection makes unless it is told otherwise."""
    return 10 + 2 * math.ceil(math.log2(commits))


def assess(
    commits: int, measurements: Sequence[Measurement], untestable: Collection[int], levels: Levels, kind: Kind
) -> Belief:
    """Return what the runs so far say. `commits` is the number of suspects, which is the bad commit's own number."""
    _check(commits, measurements, levels, kind)
    testable = np.setdiff1d(np.arange(commits + 1), list(untestable))
    hypotheses = _hypotheses(commits, measurements)
    if kind == "continuous" and not (measurements or levels.good or levels.bad):
        # One run tells nothing until there is another to compare it with, so begin by reproducing the fault.
        return _belief(commits, hypotheses.prior, int(testable[-1]) if len(testable) > 1 else None)

    splits, split_of = _splits(hypotheses, measurements)
    values = np.array([each.value for each in measurements], dtype=float)
    fit = (fit_binary if kind == "binary" else fit_continuous)(values, splits, levels)
    posterior = softmax(np.log(hypotheses.prior) + fit.log_likelihood[split_of])

    # Hypotheses that differ only on untestable commits can never be told apart.
    alike = np.bincount(np.searchsorted(testable, hypotheses.first_bad_today), posterior)
    if max(alike.max(), posterior[commits:].sum()) >= CONFIDENCE:
        return _belief(commits, posterior, None)
    information = _information(commits, hypotheses, posterior, Fit(*(part[split_of] for part in fit)))
    return _belief(commits, posterior, int(testable[information[testable].argmax()]))


def conclude(belief: Belief) -> Conclusion:
    """Name the commit, or clear the code, or give the shortest range of commits that holds the first bad one."""
    if belief.not_the_code >= CONFIDENCE:
        return Conclusion(outcome="not the code", probability=belief.not_the_code, not_the_code=belief.not_the_code)
    probabilities = np.array(belief.probabilities)
    before = np.concatenate([[0.0], probabilities.cumsum()])
    is_decided = before[-1] >= CONFIDENCE
    needed = CONFIDENCE if is_decided else CONFIDENCE * before[-1]
    ends = np.searchsorted(before, before + needed)
    ranges = [(first, int(end)) for first, end in enumerate(ends) if end < len(before)]
    first, end = min(ranges, key=lambda each: (each[1] - each[0], before[each[0]] - before[each[1]]))
    return Conclusion(
        outcome="undecided" if not is_decided else "commit" if end - first == 1 else "range",
        probability=min(float(probabilities[first:end].sum()), 1.0),
        first=first,
        last=end - 1,
        likeliest=first + int(probabilities[first:end].argmax()),
        not_the_code=belief.not_the_code,
    )


def _check(commits: int, measurements: Sequence[Measurement], levels: Levels, kind: Kind) -> None:
    if commits < 1:
        raise ValueError("There is no commit between the good one and the bad one.")
    if any(level and (level.nights < 1 or not math.isfinite(level.mean)) for level in (levels.good, levels.bad)):
        raise ValueError(f"A level needs a finite mean of at least one night: {levels}")
    if levels.collapses and not 0 < levels.collapses.share < 1:
        raise ValueError(f"The share of runs that collapse must lie between 0 and 1: {levels.collapses}")
    for each in measurements:
        is_valid = each.value in (0, 1) if kind == "binary" else math.isfinite(each.value)
        if not is_valid or not 0 <= each.commit <= commits:
            raise ValueError(f"{each} is not a {kind} measurement of one of the commits 0 to {commits}.")


def _hypotheses(commits: int, measurements: Sequence[Measurement]) -> _Hypotheses:
    """List the explanations. If the environment changed, it did so before, between or after the older runs."""
    suspects = np.arange(1, commits + 1)
    changes = np.array([*sorted({each.commit for each in measurements if not each.is_fresh}), commits + 1])
    others = 2 * len(changes)
    return _Hypotheses(
        first_bad_today=np.concatenate([suspects, np.repeat([0, commits + 1], len(changes))]),
        first_bad_earlier=np.concatenate([suspects, changes, changes]),
        prior=np.repeat([(1 - NOT_THE_CODE_PRIOR) / commits, NOT_THE_CODE_PRIOR / others], [commits, others]),
    )


def _splits(hypotheses: _Hypotheses, measurements: Sequence[Measurement]) -> tuple[Flags, Integers]:
    """Return the few distinct ways in which the hypotheses mark the runs as bad, and the way of each."""
    measured = np.array([each.commit for each in measurements], dtype=int)
    is_fresh = np.array([each.is_fresh for each in measurements], dtype=bool)
    is_bad = measured >= np.where(is_fresh, hypotheses.first_bad_today[:, None], hypotheses.first_bad_earlier[:, None])
    is_new = np.concatenate([[True], (is_bad[1:] != is_bad[:-1]).any(axis=1)])
    return is_bad[is_new], is_new.cumsum() - 1


def _information(commits: int, hypotheses: _Hypotheses, posterior: Floats, fit: Fit) -> Floats:
    """Return, for each commit, the mutual information between a run of it and the hypotheses."""

    def expected(if_good: Floats, if_bad: Floats) -> Floats:
        steps = np.zeros((commits + 2, if_good.shape[1]))
        np.add.at(steps, hypotheses.first_bad_today, posterior[:, None] * (if_bad - if_good))
        by_commit: Floats = posterior @ if_good + steps.cumsum(axis=0)[:-1]
        return by_commit.clip(min=0)

    by_outcome = entr(expected(fit.if_good, fit.if_bad)) - expected(entr(fit.if_good), entr(fit.if_bad))
    information: Floats = by_outcome.sum(axis=1)
    return information


def _belief(commits: int, posterior: Floats, next_commit: int | None) -> Belief:
    return Belief(
        probabilities=[0.0, *posterior[:commits].tolist()],
        not_the_code=min(float(posterior[commits:].sum()), 1.0),
        next_commit=next_commit,
    )
