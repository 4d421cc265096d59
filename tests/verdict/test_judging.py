import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.simulation import is_below_base, night, rates, red_nights, speed_alarms, statuses
from trinity_ops.store.baseline_policy import BaselinePolicy, Reset
from trinity_ops.verdict.judging import judge

USUAL = (0.59, 0.60, 0.61, 0.60, 0.59, 0.61)
HISTORY = [night(number, score) for number, score in enumerate(USUAL)]
NO_POLICY = BaselinePolicy()


def verdicts(nights, policy=NO_POLICY):
    return [judge(tonight, nights[:number], policy) for number, tonight in enumerate(nights)]


def after_history(*scores, policy=NO_POLICY, **more):
    later = [night(len(HISTORY) + number, score, **more) for number, score in enumerate(scores)]
    return verdicts([*HISTORY, *later], policy)[len(HISTORY) :]


@pytest.mark.lengthy
@pytest.mark.slow
def test_few_false_alarms_and_few_missed_drops():
    false_alarms, *caught = rates(800).values()
    assert false_alarms <= 0.01 and speed_alarms(200) <= 0.001
    assert all(rate >= needed for rate, needed in zip(caught, (0.45, 0.9, 0.97, 0.85, 0.93, 0.9), strict=True)), caught


@pytest.mark.lengthy
def test_false_alarms_do_not_pile_up_over_years():
    runs = red_nights(15, [0] * 700)
    assert fmean(red for run in runs for red in run[-350:]) < 0.015


@given(st.lists(st.floats(0, 1), max_size=16), st.integers(1, 10_000), st.floats(0, 1))
def test_the_simulation_gives_the_judges_own_statuses(scores, tasks, base):
    nights = [
        night(number, score, tasks=tasks, base_score=base, is_below_base=is_below_base(score, base, tasks))
        for number, score in enumerate(scores)
    ]
    assert [verdict.status for verdict in verdicts(nights)] == statuses(scores, tasks, base)


@given(st.integers(0, 1000), st.floats(1.01, 10))
def test_the_stated_drop_does_show_at_once(seed, times):
    chance = random.Random(seed)
    history = [night(number, chance.gauss(0.6, 0.01)) for number in range(15)]
    check = judge(night(98, 0.6), history, NO_POLICY).checks[0]
    if check.status == "steady":
        assert judge(night(98, check.usual - times * check.smallest_drop), history, NO_POLICY).status == "regressed"


@pytest.mark.parametrize(("score", "status"), [(0.5, "regressed"), (0.58, "steady"), (0.7, "improved")])
def test_the_three_verdicts(score, status):
    assert after_history(score)[0].status == status


def test_a_regression_names_its_first_night_and_stays_red_through_a_collapse_and_a_half_recovery():
    found = after_history(0.5, 0.02, *[0.5] * 80, 0.6, 0.6)
    assert [verdict.status for verdict in found] == ["regressed"] * 82 + ["steady"] * 2
    assert {verdict.checks[0].since for verdict in found[:82]} == {"000006"}
    assert "down since 000006, at 34.0% over 3 nights" in found[2].headline
    assert found[-1].checks[0].usual == pytest.approx(0.6)


def test_a_small_drop_is_found_over_several_nights_and_dated_back():
    history = [night(number, score) for number, score in enumerate(USUAL * 4)]
    found = verdicts([*history, *(night(24 + number, 0.582) for number in range(5))])[24:]
    assert (found[0].status, found[-1].status, found[-1].checks[0].since) == ("steady", "regressed", "000024")


def test_a_lasting_gain_becomes_the_level_and_a_single_good_night_does_not():
    assert [each.status for each in after_history(*[0.7] * 6, 0.6)] == ["improved"] * 5 + ["steady", "regressed"]
    assert [each.status for each in after_history(0.9, 0.6, 0.53)] == ["improved", "steady", "regressed"]


def test_under_five_comparable_sound_nights_a_run_is_new():
    others = [night(6, 0.6, comparison_key="other"), night(7, 0.1, is_below_base=True)]
    verdict = judge(night(9, 0.3), [*HISTORY[:4], *others], NO_POLICY)
    assert verdict.status == "new" and "4 of the 5" in verdict.headline


def test_equal_nights_do_not_make_one_task_a_regression():
    same = [night(number, 0.5, tasks=100) for number in range(14)]
    found = [judge(night(20, score, tasks=100), same, NO_POLICY).status for score in (0.49, 0.45)]
    assert found == ["steady", "regressed"]


@pytest.mark.parametrize(
    ("tonight", "status"),
    [
        ({"speeds": (850, 5000)}, "regressed"),
        ({"speeds": (1000, 4000)}, "regressed"),
        ({"speeds": (920, 4600)}, "steady"),  # far outside the noise, but under a tenth
        ({"speeds": (500, 500), "hardware": "older"}, "steady"),
        ({"speeds": (500, 500), "resumed": True}, "steady"),
    ],
)
def test_speeds(tonight, status):
    assert after_history(0.6, **tonight)[0].status == status


def test_a_speed_is_judged_as_a_series_too():
    speeds = [1000, 990, 20, 1010, 1000, 1005, *[700] * 20, 1000]
    found = verdicts([night(number, 0.6, (speed, 5000)) for number, speed in enumerate(speeds)])
    assert [verdict.status for verdict in found[5:]] == ["steady", *["regressed"] * 20, "steady"]
    assert "training throughput fell 30% to 700 tokens/s, since 000006" in found[-2].headline


def test_the_base_model_tells_evaluation_from_training():
    assert "came from training" in after_history(0.4)[0].control
    assert "moved too" in after_history(0.4, base_score=0.1)[0].control


@pytest.mark.parametrize(
    "other", [{"purpose": "experiment"}, {"purpose": "bisect"}, {"dag_id": "mine", "purpose": "manual"}]
)
def test_other_runs_are_judged_against_the_baseline_and_never_join_it(other):
    gains = [night(10 + number, 0.8, **other) for number in range(8)]
    assert {verdict.status for verdict in verdicts([*HISTORY, *gains])[6:]} == {"improved"}
    assert judge(night(30, 0.6), [*HISTORY, *gains], NO_POLICY).baseline == [each.run for each in HISTORY]
    red = [night(10 + number, 0.56) for number in range(9)]
    assert judge(night(30, 0.59, **other), [*HISTORY, *red], NO_POLICY).status == "steady"


def test_a_series_that_only_a_users_own_dag_runs_has_a_baseline():
    own = [night(number, score, dag_id="mine") for number, score in enumerate((*USUAL, 0.4))]
    assert verdicts(own)[-1].status == "regressed"


def test_a_reset_holds_for_its_own_series_only():
    accepted = BaselinePolicy(resets=[Reset("000006", "000006", ["000006"])])
    assert [each.status for each in after_history(*[0.4] * 6, policy=accepted)[1:]] == ["new"] * 4 + ["steady"]
    of_another = BaselinePolicy(resets=[Reset("000005", "000005", ["000005x"])])
    assert after_history(0.4, policy=of_another)[0].status == "regressed"


def test_a_pin_catches_a_drift_so_slow_that_the_rolling_baseline_follows_it():
    chance = random.Random(3)
    nights = [night(number, chance.gauss(0.6 - 0.0001 * number, 0.016)) for number in range(400)]
    pinned = BaselinePolicy(pinned=[each.run for each in nights[:20]])
    assert [judge(nights[-1], nights[:-1], policy).status for policy in (NO_POLICY, pinned)] == ["steady", "regressed"]
