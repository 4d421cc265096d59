import json
from pathlib import Path

import pytest

from tests.support.command import watched
from tests.support.models import save_tiny_step

CPU_RUN = ("run", "countdown", "--profile=cpu")


@pytest.mark.stack
def test_a_failure_is_told_with_its_cause_and_no_other_airflow_is_touched(tmp_path):
    theirs = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{tmp_path}/production.db"}
    with watched(*CPU_RUN, "--model-path=/no/model", "--json", "--label=a try", folder=tmp_path, env=theirs) as command:
        assert command.process.wait(180) == 1
    assert "broken: configure failed: There is no model folder '/no/model'" in command.output.splitlines()[-1]
    verdict = json.loads(command.output[command.output.index("\n{") : command.output.rindex("\n}") + 2])
    assert (verdict["status"], verdict["stage"], verdict["score"]) == ("broken", "configure", None)
    assert json.loads(Path(verdict["location"], "summary.json").read_text())["label"] == "a try"
    assert not (tmp_path / "production.db").exists()
    command.assert_it_kept_to_itself()


@pytest.mark.slow
def test_ctrl_c_leaves_nothing_running(tmp_path, tiny_model):
    with watched(*CPU_RUN, f"--model-path={tiny_model}", folder=tmp_path) as command:
        command.wait_for("Starting Trinity", 180)
        assert command.interrupt() == 130
    command.assert_it_kept_to_itself()


@pytest.mark.slow
def test_rollouts_that_all_raise_fail_training_at_once(tmp_path, tiny_model):
    fault = "tests.support.faults.RewardThatRaisesInTraining"
    reward = f"--overrides=buffer.explorer_input.taskset.default_reward_fn_type={fault}"
    with watched(*CPU_RUN, f"--model-path={tiny_model}", reward, folder=tmp_path) as command:
        assert command.process.wait(400) == 1  # Trinity alone would take 1,200 s
    assert "Every rollout of step 1 failed. Cause: LookupError: the judge is away" in command.output.splitlines()[-1]


def finished(tmp_path, *flags, benchmark="countdown"):
    with watched("run", benchmark, "--profile=cpu", *flags, folder=tmp_path) as command:
        assert command.process.wait(1800) == 0, command.output
    command.assert_it_kept_to_itself()
    (published,) = tmp_path.glob(f"home/store/{benchmark}/*")
    assert f"Report: {published}/report.html" in command.output
    return published, command


@pytest.mark.slow
def test_countdown_learns_end_to_end(tmp_path):
    published, command = finished(tmp_path)
    scores = json.loads((published / "summary.json").read_text())["results"]["scores"]
    assert scores["change"]["reward"]["low"] > 0
    assert scores["models"]["trained"]["overall"]["solved"]["low"] > 0.5  # what ignoring the target can solve
    assert "Learning stopped" not in command.output
    assert command.peak_memory < 17e9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "episodes"), [("gsm8k", 32), ("guru_math", 48), ("frozen_lake", 8), ("alfworld", 4)]
)
def test_the_others_run_end_to_end(tmp_path, benchmark, episodes):
    published, _ = finished(tmp_path, benchmark=benchmark)
    results = json.loads((published / "summary.json").read_text())["results"]
    assert results["training"]["steps"] == 2
    assert [model["overall"]["episodes"] for model in results["scores"]["models"].values()] == [episodes, episodes]


@pytest.mark.slow
def test_a_checkpoint_is_merged_and_scored(tmp_path, smol_model):
    save_tiny_step(tmp_path / "saved", 7, smol_model)
    with watched(*CPU_RUN, f"--checkpoint={tmp_path}/saved", "--eval-limit=10", folder=tmp_path) as command:
        assert command.process.wait(600) == 0, command.output
    command.assert_it_kept_to_itself()
    (summary,) = tmp_path.glob("home/store/*/*/summary.json")
    scores = json.loads(summary.read_text())["results"]["scores"]["countdown"]
    assert scores["models"]["step_7"]["overall"]["episodes"] == 10


@pytest.mark.slow
def test_ppo_runs_with_its_critic(tmp_path):
    published, _ = finished(tmp_path, "--overrides=algorithm.algorithm_type=ppo", "--total-steps=2")
    assert json.loads((published / "training/metrics.json").read_text())["trainer"]["2"]["critic/vf_loss"] > 0


@pytest.mark.stack
@pytest.mark.slow
def test_the_doctor_checks_this_machine_without_a_deployment(tmp_path):
    with watched("doctor", "--local", "--profile=cpu", folder=tmp_path) as command:
        assert command.process.wait(180) == 0, command.output
    assert "ok    GPUs: 2 on 1 node(s)" in command.output and command.output.count("ok    node") == 1
    command.assert_it_kept_to_itself()
