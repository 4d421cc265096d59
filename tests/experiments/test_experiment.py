import json

import pytest

from tests.support.command import trinity_ops
from tests.support.nights import SCRIPT
from tests.support.pages import pages_for
from tests.support.studies import Lab, noisy
from trinity_ops.base.errors import OpsError
from trinity_ops.config.site import Retention
from trinity_ops.experiments.publishing import publish_result
from trinity_ops.experiments.reruns import Reruns
from trinity_ops.experiments.wording import as_markdown, describe_study
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.nights import nightly_series
from trinity_ops.store.retention import prune
from trinity_ops.store.run_record import load_run
from trinity_ops.store.stored_run import StoredRun

pytestmark = pytest.mark.lengthy


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, commits=1, reruns=3)
    lab.outcome = lambda commit, options: noisy({1e-5: 70, 2e-5: 30}.get(options.lr, 50), options)
    return lab


def test_arms_get_the_same_seeds_and_only_missing_runs_are_repeated(lab):
    healthy = lab.outcome
    lab.outcome = lambda commit, options: (
        "train" if (options.lr, options.seed) == (1e-5, 43) else healthy(commit, options)
    )
    result = lab.experiment(vary={"lr": [3e-5, 1e-5]})
    assert [trial.conf["options"]["seed"] for trial in lab.started] == [42, 42, 43, 43, 44, 44]
    assert (result.status, result.arms[1].outcome) == ("incomplete", "better")
    assert "lr=1e-05, seed 43: train failed: It raised." in describe_study(result)

    lab.outcome = healthy
    again = lab.experiment(vary={"lr": [3e-5, 1e-5]})
    assert [trial.label for trial in lab.started] == ["lr=1e-05, seed 43"]
    assert (again.id, again.status, again.passed) == (result.id, "better", True)
    better = again.arms[1]
    assert better.differences["score"].low < 0.2 < better.differences["score"].high
    assert better.gpu_hours == pytest.approx(3 * (2 * 9400 + 43 + 310) / 3600)
    assert len(better.curve) == 40

    other = lab.experiment(vary={"lr": "3e-5, 2e-5"})
    assert len(lab.started) == 3  # the reference has run already
    assert (other.status, other.passed) == ("worse", False)


def test_a_slower_arm_is_worse(lab):
    lab.outcome = lambda commit, options: {"solved": noisy(50, options), "speed": noisy(1000 - 400 * commit, options)}
    result = lab.experiment(vary={"code.my-envs": lab.commits})
    assert result.status == "worse"
    assert "worse in training throughput, by -40%" in result.headline


def test_speeds_on_other_hardware_are_not_compared(lab):
    lab.outcome = lambda commit, options: {"speed": 1000 - 400 * commit, "hardware": {"gpus": [f"kind {commit}"]}}
    result = lab.experiment(vary={"code.my-envs": lab.commits})
    assert result.status == "cannot tell yet" and "3 run(s) were resumed or on other hardware" in result.arms[1].caveat


def test_one_seed_borrows_the_nights_noise_or_says_that_it_has_none(lab):
    alone = lab.experiment(vary={"lr": [3e-5, 2e-5]}, seeds=1)
    assert alone.status == "cannot tell yet" and "one seed tells no noise" in alone.headline
    for _ in range(6):
        lab.night(1)
    borrowed = lab.experiment(vary={"lr": [3e-5, 2e-5]}, seeds=1)
    assert (borrowed.status, borrowed.arms[1].differences["score"].noise_from, lab.started) == ("worse", "nights", [])


def test_no_trial_joins_the_baseline_or_evicts_a_nights_weights(lab):
    nights = [lab.night(1).run for _ in range(5)]
    lab.outcome = lambda commit, options: noisy(25, options)
    lab.experiment(seeds=3)
    other_code = lab.run("bench_countdown", {"code": {"my-envs": lab.commits[0]}})
    assert other_code.verdict.status == "regressed"
    assert [night.run for night in nightly_series(lab.known())] == nights
    lab.outcome = lambda commit, options: noisy(50, options)
    tonight = lab.night(1)
    assert (tonight.verdict.status, tonight.verdict.baseline) == ("steady", nights)
    assert tonight.comparison.before == f"countdown/{nights[-1]}"
    lab.experiment(seeds=2, seed=7)
    removed = "".join(prune(lab.store, lab.runs, Retention(weights=2)))
    assert nights[-2] in removed
    assert not any(run in removed for run in (nights[-1], tonight.run, other_code.run))


def test_five_seeds_fill_a_baseline(lab):
    result = lab.experiment(fill_baseline=5)
    assert result.status == "done"
    assert {trial.dag_id for trial in lab.started} == {"bench_countdown"}
    assert lab.experiment(fill_baseline=5).status == "done" and lab.started == []
    assert lab.night(1).verdict.status == "steady"
    for rate in (1e-5, 2e-5):
        lab.experiment(fill_baseline=1, group="mine", lr=rate)
        assert len(lab.started) == 1
    with pytest.raises(OpsError, match="site's own code"):
        lab.experiment(fill_baseline=5, code={"my-envs": lab.commits[0]})


@pytest.mark.parametrize(("reruns_level", "status"), [(45, "regressed"), (50, "steady")])
def test_reruns_settle_a_doubtful_night(lab, reruns_level, status):
    for solved in (50, 52, 48, 51, 49, 50, 52, 48, 50, 50):
        lab.outcome = lambda commit, options, solved=solved: solved
        healthy = lab.night(0)
    lab.drive(lambda: Reruns(lab.site, StoredRun(lab.store, "countdown", healthy.run)))
    assert lab.started == []
    lab.outcome = lambda commit, options: 46
    tonight = lab.night(1)
    assert tonight.verdict.status == "steady"

    lab.repository.commit("Pushed meanwhile")
    lab.outcome = lambda commit, options: {1: reruns_level}[commit]
    stored = StoredRun(lab.store, "countdown", tonight.run)
    lab.drive(lambda: Reruns(lab.site, stored))
    made = len(lab.started)
    publish(load_run(lab.runs / tonight.run), lab.store, tonight.origin.model_dump())
    verdict = stored.summary().verdict
    assert (verdict.status, len(verdict.reruns)) == (status, made) and 1 <= made <= 3
    assert len(nightly_series(lab.known())) == 11


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"vary": {"lr": [1e-5, "1e-5"]}}, "are the same"),
        ({"vary": {"lr": [1e-5, 5]}}, "For the arm lr=5"),
        ({"vary": {"lr": [1e-5]}}, "two values or more"),
        ({"vary": {"lr": "1e-5,"}}, "none empty"),
        ({"vary": {"seed": [1, 2]}}, "Give their number as seeds"),
        ({"vary": {"learning_rate": [1, 2]}}, "overrides.<key>"),
        ({"vary": {"lr": [1e-5, 2e-5]}, "lr": 1e-5}, "a second time"),
        ({"vary": {"total_steps": list(range(1, 200))}}, "597 runs"),
        ({"vary": {"lr": [1e-5, 2e-5]}, "fill_baseline": 5}, "cannot go with vary"),
    ],
)
def test_a_wrong_experiment_is_refused_before_any_run(lab, conf, message):
    with pytest.raises(OpsError, match=message):
        lab.experiment(**conf)
    assert lab.known() == []


def test_a_dry_run_lists_every_run(tmp_path):
    vary = ("--vary=lr=1e-5,2e-5", "--vary=overrides.algorithm.repeat_times=4,8")
    ran = trinity_ops(
        "experiment", "countdown", *vary, "--seeds=2", "--profile=cpu", "--dry-run", "--json", cwd=tmp_path
    )
    runs = json.loads(ran.stdout)["runs"]
    assert len(runs) == 8 and list(tmp_path.iterdir()) == []
    assert runs[-1]["options"] == {"profile": "cpu", "lr": 2e-5, "overrides": {"algorithm.repeat_times": 8}, "seed": 43}


def test_the_page_and_the_markdown_keep_text_as_text_and_the_page_needs_the_right(lab, monkeypatch, tmp_path):
    prompt = "overrides.buffer.explorer_input.taskset.format.system_prompt"
    result = lab.experiment(vary={prompt: ["plain", f"a | @someone {SCRIPT}"]}, seeds=1)
    publish_result(lab.store, result)
    markdown = as_markdown(result)
    assert "@someone" not in markdown and "a \\|" in markdown and "<script>" not in markdown
    (tmp_path / "site.yaml").write_text(f"store: {lab.site.store}")
    monkeypatch.setenv("TRINITY_OPS_SITE", str(tmp_path / "site.yaml"))
    pages = pages_for({"experiment"}, monkeypatch)
    for path in ("/studies", f"/studies/countdown/{result.id}"):
        assert "cannot tell yet" in (page := pages.get(path).text) and SCRIPT not in page
    assert pages.get(f"/studies/countdown/{result.id}/markdown").text == markdown
    pages = pages_for({"bench_countdown"}, monkeypatch)
    assert pages.get(f"/studies/countdown/{result.id}").status_code == 403
    assert result.id not in pages.get("/studies").text
