import math
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_ind

from tests.support.experiment_trials import called_different
from trinity_ops.experiments.differences import SCORE_ERROR_RATE, Difference, compare_arms
from trinity_ops.experiments.noise import Noise

NIGHTS = Noise(0.016, 19)
BY_SEED = st.dictionaries(st.integers(0, 6), st.integers(0, 200).map(lambda solved: solved / 200))


def compare(reference, arm, borrowed=None, least_noise=0.001, **more):
    arms = {"arm": dict(enumerate(arm))}
    return compare_arms(dict(enumerate(reference)), arms, borrowed=borrowed, least_noise=least_noise, **more)["arm"]


@pytest.mark.parametrize(
    "design",
    [
        {"seeds": 1, "nights": 5, "arms": 3},
        {"seeds": 2, "nights": 14},
        {"seeds": 2, "spread": 0.0},
        {"seeds": 2, "reference_seeds": 10},
        {"seeds": 1, "reference_seeds": 4},
        pytest.param({"seeds": 3, "arms": 8}, marks=pytest.mark.lengthy),
        {"seeds": 3, "correlation": 0.8},
        {"seeds": 3, "nights": 60, "spread": 3.0},
    ],
    ids=str,
)
def test_equal_arms_are_seldom_called_different(design):
    assert called_different(1000, **design) <= 0.05


def test_the_interval_is_the_wider_of_students_and_welchs():
    chance = random.Random(0)
    for _ in range(30):
        reference, arm = ([chance.gauss(0, noise) for _ in range(chance.randint(2, 7))] for noise in (1, 2))
        tests = [ttest_ind(arm, reference, equal_var=is_equal) for is_equal in (True, False)]
        widest = min(test.confidence_interval(1 - SCORE_ERROR_RATE) for test in tests)
        found = compare(reference, arm, least_noise=0)
        assert (found.low, found.high) == pytest.approx(widest)


@given(BY_SEED, BY_SEED, st.sampled_from([None, NIGHTS, Noise(0, 4)]))
def test_swapping_the_arms_mirrors_the_answer(one, other, borrowed):
    there, back = compare(one.values(), other.values(), borrowed), compare(other.values(), one.values(), borrowed)
    if there.low is None:
        assert (back.low, there.outcome, there.noise_from) == (None, "cannot tell yet", None)
    else:
        assert there.low < there.change < there.high and back.high == pytest.approx(-there.low)
        assert (there.outcome == "worse") == (back.outcome == "better") == (there.high < 0)


def test_one_seed_borrows_the_nights_noise_or_says_that_it_has_none():
    assert compare([0.5], [0.25]) == Difference(change=-0.25)
    assert compare([0.5], [0.25], NIGHTS).outcome == "worse"
    sources = [compare([0.5] * seeds, [0.4] * seeds, NIGHTS).noise_from for seeds in (1, 2, 3)]
    assert sources == ["nights", "seeds and nights", "seeds"]


def test_an_arm_with_no_run_is_unknown():
    assert compare([0.5, 0.6], [], NIGHTS) == compare([], [0.5], NIGHTS) == Difference()


def test_an_arm_that_never_learns_is_worse_and_one_task_is_no_difference():
    assert compare([0.5, 0.53, 0.48], [0.27] * 3).outcome == "worse"
    assert compare([0.5] * 3, [0.49] * 3, least_noise=0.005).outcome == "cannot tell yet"


def test_a_sure_change_must_also_be_large_enough():
    found = compare([7.0] * 3, [6.95] * 3, least_difference=0.1)
    assert found.high < 0 and (found.outcome, found.seeds_needed) == ("cannot tell yet", None)


def test_more_tests_widen_the_interval():
    assert compare([0.5], [0.4], NIGHTS, tests=6).low < compare([0.5], [0.4], NIGHTS).low


def test_the_seeds_that_are_asked_for_do_tell_the_difference():
    seeds = compare([0.5], [0.47], NIGHTS).seeds_needed
    assert called_different(600, seeds=seeds, drop=0.03) > 0.77 > called_different(600, seeds=seeds - 2, drop=0.03)
    assert compare([0.5], [0.499], NIGHTS).seeds_needed is None


def test_every_seed_counts_though_another_arm_lacks_it():
    arms = {"arm": {2: 0.4, 9: 0.3}}
    found = compare_arms({1: 0.5, 2: 0.6}, arms, borrowed=None, least_noise=0)["arm"]
    assert found.change == pytest.approx(fmean([0.4, 0.3]) - fmean([0.5, 0.6]))


def test_a_nan_is_refused():
    with pytest.raises(ValueError, match="not finite"):
        compare([0.5], [math.nan])
