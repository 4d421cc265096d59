import math
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.experiment_trials import binary_rates, bisect, bisection_rates
from trinity_ops.experiments.noise import Noise
from trinity_ops.experiments.posterior import Belief, Collapses, Level, Levels, Measurement, assess, conclude

GOOD, BAD = 0.5, 0.27
NIGHTS = Levels(Level(GOOD, 14), Level(BAD, 1), Noise(0.02, 13))
NO_NIGHTS = Levels(typical_noise=0.03)

SCORES = st.integers(0, 100).map(lambda solved: solved / 100)
LEVEL = st.none() | st.builds(Level, SCORES, st.integers(1, 60))
NOISE = st.none() | st.builds(Noise, st.sampled_from([0, 1e-4, 0.02]), st.integers(0, 60))
COLLAPSES = st.sampled_from([None, Collapses(0.205, 0.1)])
LEVELS = st.builds(Levels, LEVEL, LEVEL, NOISE, st.sampled_from([None, 0.02]), st.sampled_from([0, 0.005]), COLLAPSES)
RUNS = st.lists(st.builds(Measurement, st.integers(0, 8), SCORES, st.booleans()), max_size=12)


def broken_at(first_bad):
    return lambda commit: BAD if commit >= first_bad else GOOD


@pytest.mark.lengthy
def test_a_drop_of_three_deviations_among_32_commits():
    rates = bisection_rates(640)
    assert rates.right >= 0.95 and rates.runs <= 7.5


@pytest.mark.lengthy
@pytest.mark.parametrize("design", [{"nights": (14, 1)}, {"nights": (0, 0), "typical": 1}, {"drop": 2}], ids=str)
def test_the_stated_probability_holds_when_less_is_known(design):
    rates = bisection_rates(128, **design)
    assert rates.right >= 0.8 and rates.wrong <= 0.06


def test_a_crash_is_found_in_few_runs_and_a_flaky_one_in_more():
    sure, flaky = binary_rates(32), binary_rates(96, good_fails=0.1)
    assert sure.right == 1 and sure.runs <= 8
    assert flaky.right >= 0.85 and flaky.runs > sure.runs


@pytest.mark.parametrize("first_bad", range(1, 9))
def test_a_clear_drop_needs_few_runs_with_nothing_known(first_bad):
    found, tried = bisect(8, broken_at(first_bad), NO_NIGHTS)
    assert (found.outcome, found.first) == ("commit", first_bad) and len(tried) <= 6


@pytest.mark.parametrize("levels", [NIGHTS, NO_NIGHTS])
@pytest.mark.parametrize("today", [GOOD, BAD])
def test_the_code_is_cleared_when_both_ends_behave_alike_today(levels, today):
    assert bisect(8, lambda commit: today, levels)[0].outcome == "not the code"


def test_only_a_fresh_run_of_the_good_commit_rules_out_the_environment():
    def belief(is_fresh):
        return assess(8, [Measurement(0, GOOD, is_fresh), Measurement(1, BAD)], (), NIGHTS, "continuous")

    assert belief(is_fresh=False).next_commit == 0 and belief(is_fresh=False).not_the_code > 0.1
    assert conclude(belief(is_fresh=True)).outcome == "commit"


def test_older_runs_point_the_way_but_do_not_convict():
    older = [Measurement(20, GOOD, is_fresh=False), Measurement(21, BAD, is_fresh=False)]
    found, tried = bisect(32, broken_at(21), NIGHTS, older=older)
    assert (found.outcome, found.first) == ("commit", 21) and len(tried) <= 2
    assert bisect(32, broken_at(0), NIGHTS, older=older)[0].outcome == "not the code"


@pytest.mark.parametrize("base", [0.05, BAD])
def test_a_good_commit_whose_run_fails_to_learn_is_not_blamed_where_that_is_known_to_happen(base):
    def blamed(levels):
        unlucky = [base]
        return bisect(32, lambda commit: unlucky.pop() if unlucky else broken_at(25)(commit), levels)[0].likeliest

    assert blamed(NIGHTS) != 25
    assert blamed(replace(NIGHTS, collapses=Collapses(base, 0.1))) == 25


def test_a_gain_is_not_blamed():
    assert bisect(8, lambda commit: GOOD + BAD - broken_at(4)(commit), NO_NIGHTS)[0].outcome != "commit"


def test_untestable_commits_leave_a_range():
    found, tried = bisect(16, broken_at(6), NIGHTS, untestable={5, 6, 7})
    assert (found.outcome, found.first, found.last) == ("range", 5, 8)
    assert not {5, 6, 7} & set(tried) and len(tried) <= 5


def test_an_untestable_good_commit_leaves_the_environment_in_doubt():
    found, tried = bisect(8, broken_at(1), NIGHTS, untestable={0})
    assert (found.outcome, found.likeliest) == ("undecided", 1) and len(tried) <= 4


def test_the_range_is_the_shortest_that_holds_enough():
    found = conclude(Belief(probabilities=[0, 0.01, 0.02, 0.5, 0.02, 0.44, 0], not_the_code=0.01, next_commit=3))
    assert (found.outcome, found.first, found.last, found.likeliest) == ("range", 3, 5, 3)
    assert found.probability == pytest.approx(0.96)


@given(RUNS, st.sets(st.integers(0, 8)), LEVELS, st.sampled_from(["continuous", "binary"]))
def test_any_evidence_gives_probabilities_whatever_its_order(runs, untestable, levels, kind):
    if kind == "binary":
        runs = [run._replace(value=round(run.value)) for run in runs]
    belief = assess(8, runs, untestable, levels, kind)
    assert sum(belief.probabilities) + belief.not_the_code == pytest.approx(1)
    assert belief.next_commit not in untestable and 0 < conclude(belief).probability <= 1
    reordered = assess(8, runs[::-1], untestable, levels, kind)
    assert reordered.probabilities == pytest.approx(belief.probabilities, abs=1e-6)


@given(RUNS, st.sampled_from([0.001, 1000]), st.sampled_from([-5, 0, 5]))
def test_the_unit_does_not_matter(runs, scale, offset):
    def belief(scale, offset):
        levels = Levels(Level(GOOD * scale + offset, 14), noise=Noise(0.02 * scale, 13))
        return assess(8, [run._replace(value=run.value * scale + offset) for run in runs], (), levels, "continuous")

    assert belief(scale, offset).probabilities == pytest.approx(belief(1, 0).probabilities, abs=1e-3)


def test_a_thousand_commits_are_quick():
    started = time.process_time()
    found, tried = bisect(1000, broken_at(617), NIGHTS)
    assert found.first == found.last == 617 and len(tried) <= 12
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("run", "kind"),
    [(Measurement(9, 0.5), "continuous"), (Measurement(1, math.nan), "continuous"), (Measurement(1, 0.5), "binary")],
)
def test_a_measurement_that_makes_no_sense_is_refused(run, kind):
    with pytest.raises(ValueError, match="is not a"):
        assess(8, [run], (), Levels(), kind)
