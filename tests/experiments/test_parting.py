import math
from statistics import fmean

import numpy as np
import pytest

from tests.support.experiment_trials import bisect, partings, reward_curve
from trinity_ops.experiments.parting import Parting, parting_step


def curves(count, seed=0, **shape):
    chance = np.random.default_rng(seed)
    return [reward_curve(chance, **shape) for _ in range(count)]


@pytest.mark.parametrize("good", [2, 5, 14])
def test_the_search_does_not_find_noise(good):
    assert fmean(found is not None for found in partings(200, good)) <= 0.02


def test_curves_that_part_early_are_told_early_and_late_ones_not_at_all():
    assert all(5 < found.step <= 25 for found in partings(30, stalls_at=5))
    assert not any(partings(30, stalls_at=60))


def test_the_levels_are_those_of_the_window_and_serve_a_bisection():
    good, bad = curves(14), curves(2, seed=1, stalls_at=5)
    parting = Parting.model_validate_json(parting_step(good, bad).model_dump_json())
    assert parting.good == pytest.approx((fmean(map(parting.value_of, good)), 14))
    assert parting.bad == pytest.approx((fmean(map(parting.value_of, bad)), 2))
    chance = np.random.default_rng(2)

    def short_run(commit):
        curve = reward_curve(chance, stalls_at=5 if commit >= 11 else None)
        return parting.value_of({step: curve[step] for step in range(1, parting.step + 1)})

    found, _ = bisect(32, short_run, parting.levels)
    assert (found.outcome, found.first) == ("commit", 11)
    assert parting.value_of({1: 0.5}) is None


def test_a_clearer_gap_takes_longer():
    good, bad = curves(14), curves(1, seed=1, stalls_at=5)
    assert parting_step(good, bad, 2).step < parting_step(good, bad, 8).step


def test_steps_that_a_curve_lacks_are_left_out():
    good, (bad,) = curves(14), curves(1, seed=1, stalls_at=5)
    cut_short = {step: math.nan if step % 3 == 0 else reward for step, reward in bad.items() if step < 40}
    assert all(step % 3 for step in parting_step([*good, {}], [cut_short]).window)


def test_too_little_to_go_on_gives_nothing():
    flat = dict.fromkeys(range(1, 9), 0.5)
    assert parting_step(curves(1), curves(1, stalls_at=1)) is None
    assert parting_step(curves(5), [{}]) is None
    assert parting_step(curves(5), [{99: 0.1}]) is None
    assert parting_step([flat] * 5, [flat]) is None
