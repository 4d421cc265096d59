import random

import pytest

from tests.support.nights import publish_night
from tests.support.rerun_trials import after_history, extra_runs, red_share, walk
from tests.support.simulation import DEVIATION, LEVEL, TASKS, night
from trinity_ops.store.baseline_policy import BaselinePolicy
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.run_entry import entry_of
from trinity_ops.verdict.judging import is_doubtful, judge

HISTORY = [night(number, score) for number, score in enumerate((0.58, 0.60, 0.62, 0.60, 0.59, 0.61) * 3)]
NO_POLICY = BaselinePolicy()


def tonight(score, *reruns, number=18, **more):
    return night(number, score, rerun_scores=list(reruns), **more)


@pytest.mark.lengthy
def test_reruns_flag_a_drop_on_its_night_at_little_cost():
    healthy = after_history(120, [0] * 20)
    assert red_share(after_history(150, [0.05]), night=1) >= 0.9
    assert extra_runs(healthy) <= 0.25 and red_share(healthy) <= 0.012


@pytest.mark.parametrize("seed", range(8))
def test_the_simulation_gives_the_judges_own_answers(seed):
    chance, earlier = random.Random(seed), []
    levels = [LEVEL] * 9 + [LEVEL - 0.04] * 4 + [LEVEL] * 4
    for number, (is_red, runs) in enumerate(walk(levels, lambda level: chance.gauss(level, DEVIATION))):
        stages = [tonight(*runs[: done + 1], number=number, tasks=TASKS) for done in range(len(runs))]
        assert [is_doubtful(each, earlier, NO_POLICY) for each in stages] == [True] * (len(runs) - 1) + [False]
        assert (judge(stages[-1], earlier, NO_POLICY).status == "regressed") == is_red
        earlier.append(stages[-1])


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (tonight(0.6), False),
        (tonight(0.66), False),
        (tonight(0.57), True),
        (tonight(0.55), True),  # red, but perhaps by chance
        (tonight(0.4), False),
        (tonight(0.57, 0.62), False),
        (tonight(0.57, 0.57), True),
        (tonight(0.58, 0.58, 0.58, 0.58), False),
        (tonight(0.57, is_below_base=True), False),
        (tonight(0.57, purpose="experiment"), False),
        (tonight(0.57, comparison_key="new"), False),
        (tonight(None), False),
    ],
)
def test_which_nights_are_doubtful(run, expected):
    assert is_doubtful(run, HISTORY, NO_POLICY) == expected


def test_a_verdicts_reruns_reach_the_runs_entry(tmp_path):
    store = FolderStore(tmp_path / "store")
    store.check()
    summary = publish_night(store, tmp_path / "runs", 0, solved=50).summary()
    summary.verdict.reruns = {"first": 0.4, "second": 0.3}
    assert entry_of(summary).rerun_scores == [0.4, 0.3]


def test_the_site_limits_the_reruns():
    found = [is_doubtful(tonight(0.57, 0.57), HISTORY, NO_POLICY, most_reruns) for most_reruns in (0, 1, 2)]
    assert found == [False, False, True]


def test_reruns_confirm_a_drop_that_one_run_could_not_show():
    assert judge(tonight(0.565), HISTORY, NO_POLICY).status == "steady"
    verdict = judge(tonight(0.565, 0.56, 0.555), HISTORY, NO_POLICY)
    assert verdict.status == "regressed"
    assert (
        "2 reruns with other seeds solved 56.0%, 55.5%, so tonight's mean is 56.0%: the drop stands" in verdict.headline
    )


def test_a_rerun_clears_a_night_that_was_red_by_chance_and_only_the_night_joins_the_baseline():
    cleared = tonight(0.55, 0.62)
    assert [judge(each, HISTORY, NO_POLICY).status for each in (tonight(0.55), cleared)] == ["regressed", "steady"]
    assert "no drop shows" in judge(cleared, HISTORY, NO_POLICY).headline
    check = judge(night(19, 0.6), [*HISTORY, cleared], NO_POLICY).checks[0]
    assert (check.nights, check.usual) == (19, pytest.approx((0.6 * 18 + 0.55) / 19))


def test_a_confirmed_drop_stays_one_and_costs_no_more_reruns():
    earlier = [*HISTORY, tonight(0.57, 0.56, 0.555, 0.56)]
    verdict = judge(night(19, 0.57), earlier, NO_POLICY)
    assert (verdict.status, verdict.checks[0].since) == ("regressed", "000018")
    assert not is_doubtful(night(19, 0.57), earlier, NO_POLICY)


def test_a_recovery_is_checked_once_and_the_confirmed_night_stays_out_of_the_baseline():
    earlier = [*HISTORY, tonight(0.57, 0.56, 0.555, 0.56)]
    assert is_doubtful(night(19, 0.6), earlier, NO_POLICY)
    recovered = tonight(0.6, 0.61, number=19)
    assert not is_doubtful(recovered, earlier, NO_POLICY)
    verdict = judge(night(20, 0.6), [*earlier, recovered], NO_POLICY)
    assert verdict.status == "steady" and verdict.baseline[-2:] == ["000017", "000019"]
