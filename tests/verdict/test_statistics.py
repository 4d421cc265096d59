import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trinity_ops.records.episode import Episode
from trinity_ops.verdict.statistics import change, score, share


def outcomes(solved_by_task):
    return [
        Episode(taskset="test", task=task, success=bool(s), reward=float(s))
        for task, samples in enumerate(solved_by_task)
        for s in samples
    ]


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_one_sample_a_task_gives_wilsons_interval(solved):
    expected = stats.binomtest(sum(solved), len(solved)).proportion_ci(method="wilson")
    found = score(outcomes([[each] for each in solved])).solved
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-9)


@given(st.lists(st.booleans(), min_size=2, max_size=50), st.integers(2, 8))
def test_repeating_identical_samples_adds_no_confidence(solved, copies):
    once, repeated = (score(outcomes([[each] * n for each in solved])).solved for n in (1, copies))
    assert repeated.model_dump() == pytest.approx(once.model_dump())


def test_intervals_cover_the_truth_when_tasks_differ_in_difficulty():
    random = np.random.default_rng(0)
    trials = [score(outcomes(random.random((60, 4)) < random.beta(0.6, 1.4, (60, 1)))).solved for _ in range(600)]
    assert 0.93 < np.mean([trial.low <= 0.3 <= trial.high for trial in trials]) < 0.975


def test_the_change_is_paired_by_task():
    before, after = [0, 0, 1, 1, 0, 1, 0], [1, 0, 1, 1, 1, 0, 1]
    found = change(outcomes([[each] for each in before]), outcomes([[each] for each in after])[::-1]).reward
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(after, before).confidence_interval())


def test_a_few_ties_do_not_prove_that_nothing_changed():
    same = outcomes([[0]] * 4)
    assert change(same, same).solved.high == pytest.approx(1.96 / 6, abs=1e-3)


def test_the_changes_interval_covers_the_truth():
    random = np.random.default_rng(0)
    trials = [change(*(outcomes(random.random((30, 1)) < p) for p in (0.1, 0.3))).solved for _ in range(600)]
    assert 0.93 < np.mean([trial.low <= 0.2 <= trial.high for trial in trials]) < 0.985


def test_two_tasks_that_happen_to_agree_prove_no_more_than_two_tasks():
    found = share([32 / 64, 33 / 64], episodes=128)
    assert found.low < 0.15 and found.high > 0.85


@pytest.mark.parametrize("tasks", [2, 3, 5, 10])
def test_intervals_cover_the_truth_with_few_tasks_and_many_samples(tasks):
    random = np.random.default_rng(0)
    shares = random.binomial(32, random.beta(0.6, 1.4, (600, tasks))) / 32
    trials = [share(own, episodes=32 * tasks) for own in shares.tolist()]
    assert np.mean([trial.low <= 0.3 <= trial.high for trial in trials]) > 0.93
