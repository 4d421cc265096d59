import pytest

from tests.support.studies import Lab, noisy
from trinity_ops.base.errors import OpsError
from trinity_ops.config.benchmark import Benchmark
from trinity_ops.config.checks import Bound
from trinity_ops.config.code_sources import CodeSource
from trinity_ops.config.site import Site

pytestmark = pytest.mark.lengthy


def drop_at(culprit, curve=lambda step, is_bad: step / 80):
    """By default the training curves look alike, so that only the score tells."""

    def outcome(commit, options):
        is_bad = commit >= culprit
        return {"solved": noisy(35 if is_bad else 50, options), "curve": lambda step: curve(step, is_bad)}

    return outcome


def lab_with_nights(tmp_path, outcome, **site):
    """Six nights on the first two commits, and then one on the last."""
    lab = Lab(tmp_path, commits=9, **site)
    lab.outcome = outcome
    for commit in (0, 0, 0, 1, 1, 1):
        lab.night(commit)
    return lab, lab.night(9)


def test_it_starts_from_the_nights_stops_at_its_budget_and_resumes(tmp_path):
    lab, night = lab_with_nights(tmp_path, drop_at(7))
    assert night.code_changes[1].endswith(f"to {lab.commits[9][:10]}, in 8 commit(s):")
    assert night.code_changes[2:] == [f"  {lab.commits[number][:10]} Change {number}" for number in range(9, 1, -1)]

    assert "Change 7" in lab.store.read(f"countdown/{night.run}/report.html").decode()

    stopped = lab.bisect(max_runs=2)
    assert (stopped.suspects, stopped.new_runs) == (8, 2) and stopped.status != "commit"
    assert "goes on if you run it again" in stopped.headline
    found = lab.bisect()
    assert (found.id, found.status, found.first.id, found.measure) == (stopped.id, "commit", lab.commits[7], "score")
    assert found.probability >= 0.95 and found.new_runs <= 3
    assert lab.bisect().new_runs == 0


def test_a_commit_that_cannot_be_tested_is_neither_good_nor_bad(tmp_path):
    dropping = drop_at(6)
    lab, _ = lab_with_nights(
        tmp_path, lambda commit, options: "configure" if commit == 5 else dropping(commit, options)
    )
    found = lab.bisect()
    assert (found.status, found.first.id, found.last.id) == ("range", lab.commits[5], lab.commits[6])
    assert [commit.id for commit in found.commits if commit.is_untestable] == [lab.commits[5]]
    assert "cannot be tested" in found.headline


def test_a_drop_that_every_commit_has_today_is_not_the_codes(tmp_path):
    lab, _ = lab_with_nights(tmp_path, drop_at(9))
    lab.outcome = drop_at(0)
    assert lab.bisect().status == "not the code"


def test_a_drop_on_an_unchanged_commit_needs_no_run(tmp_path):
    lab, _ = lab_with_nights(tmp_path, lambda commit, options: noisy(50, options))
    with pytest.raises(OpsError, match="no regression to start from"):
        lab.bisect()
    lab.outcome = lambda commit, options: 30
    assert lab.night(9).code_changes[1] == f"my-envs is unchanged, at {lab.commits[9][:10]}"
    found = lab.bisect()
    assert (found.status, found.new_runs) == ("not the code", 0)


def test_it_trains_only_as_far_as_the_curves_part(tmp_path):
    outcome = drop_at(4, curve=lambda step, is_bad: 0.2 if is_bad else 0.2 + step / 50)
    steady_rate = {"options": {"overrides": {"algorithm.optimizer.lr_scheduler_type": "constant"}}}
    lab, _ = lab_with_nights(tmp_path, outcome, benchmarks={"countdown": steady_rate})
    found = lab.bisect()
    assert (found.status, found.first.id) == ("commit", lab.commits[4])
    (steps,) = {trial.conf["options"]["total_steps"] for trial in lab.started}
    assert steps <= 10 and found.measure == f"training reward by step {steps}"


def test_a_run_whose_rate_decays_with_its_length_is_not_shortened(tmp_path):
    lab, _ = lab_with_nights(tmp_path, drop_at(4, curve=lambda step, is_bad: 0.2 if is_bad else 0.2 + step / 50))
    assert lab.bisect().first.id == lab.commits[4]
    assert not any("total_steps" in trial.conf["options"] for trial in lab.started)


def test_a_crash(tmp_path):
    lab, night = lab_with_nights(tmp_path, lambda commit, options: "train" if commit >= 3 else noisy(50, options))
    assert night.verdict.status == "broken" and "in 8 commit(s)" in night.code_changes[1]
    found = lab.bisect()
    assert (found.status, found.first.id, found.measure) == ("commit", lab.commits[3], "crash in train")


def test_a_drop_in_speed(tmp_path):
    def outcome(commit, options):
        return {"solved": noisy(50, options), "speed": noisy(600 if commit >= 8 else 1000, options, 10)}

    lab, _ = lab_with_nights(tmp_path, outcome)
    found = lab.bisect()
    assert (found.status, found.first.id, found.measure) == ("commit", lab.commits[8], "training throughput")


def test_a_failed_check(tmp_path, monkeypatch):
    read = Site.benchmark

    def with_a_check(site, name) -> Benchmark:
        benchmark = read(site, name)
        benchmark.cpu.checks = [Bound(measure="critic/score/mean", steps=(-3, -1), at_least=0.3)]
        return benchmark

    monkeypatch.setattr(Site, "benchmark", with_a_check)
    lab, _ = lab_with_nights(
        tmp_path, lambda commit, options: {"solved": noisy(50, options), "curve": lambda _: 0.5 - 0.4 * (commit >= 2)}
    )
    found = lab.bisect()
    assert (found.status, found.first.id, found.measure) == ("commit", lab.commits[2], "check of critic/score/mean")


def test_where_good_nights_sometimes_fail_to_learn_one_such_run_blames_no_commit(tmp_path):
    lab, dropping = Lab(tmp_path, commits=9), drop_at(8)
    for number in range(12):
        lab.outcome = (lambda commit, options: 20) if number in (6, 9) else dropping
        lab.night(1)
    lab.outcome = dropping
    lab.night(9)
    lab.outcome = lambda commit, options: 20 if len(lab.started) == 1 else dropping(commit, options)
    found = lab.bisect()
    assert lab.commits.index(lab.started[0].conf["options"]["code"]["my-envs"]) < 8  # a good one collapsed
    assert (found.status, found.first.id) == ("commit", lab.commits[8])


def test_a_run_that_the_verdict_let_pass_can_be_named_as_bad(tmp_path):
    lab = Lab(tmp_path, commits=3)
    lab.outcome = drop_at(2)
    lab.night(0)
    lab.night(0)
    unjudged = lab.night(3)
    found = lab.bisect(bad=unjudged.run[-8:])
    assert (unjudged.verdict.status, found.status, found.first.id) == ("new", "commit", lab.commits[2])


def test_a_crash_between_two_refs_is_not_blamed_on_a_commit_that_cannot_be_tested(tmp_path):
    lab = Lab(tmp_path, commits=8)
    lab.outcome = lambda commit, options: "configure" if 2 <= commit <= 5 else "train" if commit >= 7 else 50
    found = lab.bisect(good=lab.commits[0], bad="main", symptom="crash")
    assert (found.status, found.first.id, found.measure) == ("commit", lab.commits[7], "crash in train")


def test_a_night_that_broke_in_another_stage_is_not_the_bad_end(tmp_path):
    lab = Lab(tmp_path, commits=8)
    lab.night(0)
    lab.outcome = lambda commit, options: "evaluate"
    lab.night(2)
    lab.outcome = lambda commit, options: "train" if commit >= 6 else 50
    lab.night(8)
    assert lab.bisect().first.id == lab.commits[6]


def test_the_code_is_not_cleared_when_a_package_from_the_index_changed(tmp_path):
    lab = Lab(tmp_path)
    lab.site.code["vllm"] = CodeSource(ref="0.22.0")
    lab.night(0)
    lab.site.code["vllm"], lab.outcome = CodeSource(ref="0.23.0"), lambda commit, options: "train"
    lab.night(0)
    with pytest.raises(OpsError, match="Only vllm changed"):
        lab.bisect()
