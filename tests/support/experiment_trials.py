"""Seeded trials of the real comparison of arms, bisection and search for a parting step."""

import math
import random
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trinity_ops.experiments.differences import compare_arms
from trinity_ops.experiments.noise import noise_of, pooled
from trinity_ops.experiments.parting import parting_step
from trinity_ops.experiments.posterior import Collapses, Level, Levels, Measurement, assess, conclude, default_budget

LEVEL, DEVIATION, BASE = 0.5, 0.016, 0.18


def called_different(trials, arms=1, seeds=3, reference_seeds=None, nights=0, correlation=0.0, spread=1.0, drop=0.0):
    """The share of experiments that call some arm different. The arms are `spread` times as noisy as the rest."""
    chance, called = np.random.default_rng(0), 0
    reference_seeds = reference_seeds or seeds
    for _ in range(trials):
        draws = chance.normal(0, DEVIATION, (arms + 2, max(seeds, reference_seeds)))
        reference, *others = math.sqrt(correlation) * draws[0] + math.sqrt(1 - correlation) * draws[1:]
        found = compare_arms(
            dict(enumerate(reference[:reference_seeds].tolist())),
            {str(name): dict(enumerate((spread * each[:seeds] - drop).tolist())) for name, each in enumerate(others)},
            borrowed=noise_of(chance.normal(0, DEVIATION, nights).tolist()),
            least_noise=0,
        )
        called += any(each.outcome != "cannot tell yet" for each in found.values())
    return called / trials


def bisect(commits, run, levels, kind="continuous", untestable=(), older=()):
    """Bisect to the default budget, and return the conclusion with the commits that were run."""
    fresh = []
    while True:
        belief = assess(commits, [*older, *fresh], untestable, levels, kind)
        if belief.next_commit is None or len(fresh) == default_budget(commits):
            return conclude(belief), [each.commit for each in fresh]
        fresh.append(Measurement(belief.next_commit, run(belief.next_commit)))


class Rates(NamedTuple):
    right: float  # named the commit, or cleared the code, as was true
    wrong: float  # said something false with 95% or more. The rest ended in a true range, or undecided
    runs: float

    def __str__(self):
        return f"right {self.right:.1%}, wrong {self.wrong:.1%}, {self.runs:.1f} runs"


def bisection_rates(trials, commits=32, drop=3.0, nights=(60, 60), typical=None, cause="commit", collapses=0.0):
    """`drop` and `typical` are in deviations. `nights` are the good and bad ones that the levels come from."""
    chance = random.Random(0)

    def value(is_bad):
        return chance.gauss(LEVEL - drop * DEVIATION * is_bad, DEVIATION)

    def run(is_bad):
        return chance.gauss(BASE, DEVIATION / 4) if chance.random() < collapses else value(is_bad)

    def levels():
        good, bad = ([value(is_bad) for _ in range(count)] for is_bad, count in enumerate(nights))
        noise = pooled(noise_of(good), noise_of(bad))
        known = [Level(fmean(each), len(each)) if each else None for each in (good, bad)]
        told = Collapses(BASE, collapses) if collapses else None
        return Levels(*known, noise if noise.freedom else None, typical and typical * DEVIATION, collapses=told)

    return _rates(trials, commits, cause, run, levels, "continuous")


def binary_rates(trials, commits=32, good_fails=0.0, bad_passes=0.0, good_nights=14, cause="commit"):
    chance = random.Random(0)

    def run(is_bad):
        return float(chance.random() < (bad_passes if is_bad else 1 - good_fails))

    def levels():
        if not good_nights:
            return Levels()
        return Levels(Level(fmean(run(False) for _ in range(good_nights)), good_nights), Level(0.0, 1))

    return _rates(trials, commits, cause, run, levels, "binary")


def _rates(trials, commits, cause, run, levels, kind):
    rows = []
    for trial in range(trials):
        first_bad = {"commit": 1 + trial % commits, "environment": 0, "chance": commits + 1}[cause]
        found, tried = bisect(commits, lambda commit, first_bad=first_bad: run(commit >= first_bad), levels(), kind)
        holds = cause != "commit" if found.first is None else found.first <= first_bad <= found.last
        is_right = holds and found.outcome in ("commit", "not the code")
        rows.append((is_right, not holds and found.outcome != "undecided", len(tried)))
    return Rates(*map(fmean, zip(*rows, strict=True)))


def reward_curve(chance, steps=100, stalls_at=None):
    """A reward that rises from 0.2 to 0.8, with noise of 0.01 between runs and 0.03 between steps."""
    numbers = np.arange(1, steps + 1)
    learned = 0.8 - 0.6 * np.exp(-3 * np.minimum(numbers, stalls_at or steps) / steps)
    rewards = learned + chance.normal(0, 0.01) + chance.normal(0, 0.03, steps)
    return dict(zip(numbers.tolist(), rewards.tolist(), strict=True))


def partings(trials, good=14, stalls_at=None):
    """What the search finds in each trial, for one bad curve that stops learning at a step, or never does."""
    chance = np.random.default_rng(0)
    return [
        parting_step([reward_curve(chance) for _ in range(good)], [reward_curve(chance, stalls_at=stalls_at)])
        for _ in range(trials)
    ]
