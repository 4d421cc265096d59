"""Seeded trials of the real judge with reruns of doubtful nights."""

import random
from statistics import fmean
from typing import NamedTuple

from tests.support.simulation import DEVIATION, LEVEL, TASKS
from trinity_ops.verdict import judging
from trinity_ops.verdict.shifts import Observation, ShiftDetector


class Night(NamedTuple):
    is_red: bool
    runs: tuple[float, ...]


def walk(levels, draw, most_reruns=judging.RECOMMENDED_RERUNS):
    """Judge a night at each level, with the reruns that it asks for. `judge` would replay the series for each."""
    detector, nights = ShiftDetector(judging.score_sensitivity(TASKS)), []
    for level in levels:
        tonight = Observation("", draw(level))
        while len(tonight.reruns) < most_reruns and detector.is_doubtful(tonight):
            tonight = tonight._replace(reruns=(*tonight.reruns, draw(level)))
        nights.append(Night(judging.trend_of(detector.observe(tonight)) == "regressed", tonight.runs))
    return nights


def after_history(trials, drops, history=20, deviation=DEVIATION, **limit):
    """For each trial, the nights that follow `history` healthy ones."""
    chance = random.Random(0)
    levels = [LEVEL - drop for drop in [0] * history + list(drops)]
    return [walk(levels, lambda level: chance.gauss(level, deviation), **limit)[history:] for _ in range(trials)]


def red_share(trials, night=None):
    return fmean(each.is_red for nights in trials for each in (nights if night is None else [nights[night - 1]]))


def extra_runs(trials):
    return fmean(len(each.runs) - 1 for nights in trials for each in nights)
