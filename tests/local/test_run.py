import json

import pytest

from tests.support.command import watched

CPU_RUN = ("run", "countdown", "--profile=cpu")


@pytest.mark.stack
def test_a_failure_is_told_with_its_cause_and_no_other_airflow_is_touched(tmp_path):
    theirs = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{tmp_path}/production.db"}
    with watched(*CPU_RUN, "--model-path=/no/model", folder=tmp_path, env=theirs) as command:
        assert command.process.wait(180) == 1
    assert "broken: configure failed: There is no model folder '/no/model'" in command.output.splitlines()[-1]
    assert not (tmp_path / "production.db").exists()
    command.assert_it_kept_to_itself()


@pytest.mark.stack
def test_ctrl_c_leaves_nothing_running(tmp_path, tiny_model):
    with watched(*CPU_RUN, f"--model-path={tiny_model}", folder=tmp_path) as command:
        command.wait_for("Starting Trinity", 180)
        assert command.interrupt() == 130
    command.assert_it_kept_to_itself()


def finished(tmp_path, *flags):
    with watched(*CPU_RUN, *flags, folder=tmp_path) as command:
        assert command.process.wait(1800) == 0, command.output
    command.assert_it_kept_to_itself()
    (published,) = tmp_path.glob("home/store/countdown/*")
    assert f"Report: {published}/report.html" in command.output
    return published, command


@pytest.mark.slow
def test_the_default_run_learns(tmp_path):
    published, command = finished(tmp_path)
    assert json.loads((published / "summary.json").read_text())["results"]["scores"]["change"]["reward"]["low"] > 0
    assert command.peak_memory < 17e9


@pytest.mark.slow
def test_ppo_runs_with_its_critic(tmp_path):
    published, _ = finished(tmp_path, "--overrides=algorithm.algorithm_type=ppo", "--total-steps=2")
    assert json.loads((published / "training/metrics.json").read_text())["trainer"]["2"]["critic/vf_loss"] > 0
