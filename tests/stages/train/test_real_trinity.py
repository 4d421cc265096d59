"""What the virtual nights show, once on the real Trinity, verl and vLLM."""

import json

import psutil
import pytest

from tests.support.command import watched

REWARD = "buffer.explorer_input.taskset.default_reward_fn_type=tests.support.faults.RewardThatRaisesOnOneTask"


@pytest.mark.slow
def test_a_run_that_loses_a_task_and_then_its_trainer_keeps_to_its_sync_schedule(tmp_path, tiny_model):
    (tmp_path / "site.yaml").write_text("retry_delay_seconds: 1")
    flags = [f"--site={tmp_path / 'site.yaml'}", "--profile=cpu", f"--model-path={tiny_model}", "--eval-limit=2"]
    flags += ["--sync-interval=2", "--sync-offset=1", "--overrides=trainer.save_interval=3", f"--overrides={REWARD}"]
    with watched("run", "countdown", "--total-steps=8", *flags, folder=tmp_path) as command:
        command.wait_for("step 3/8", 400)
        for process in psutil.Process(command.process.pid).children(recursive=True):
            if process.name().startswith("ray::Trainer"):
                process.kill()
        assert command.process.wait(600) == 0, command.output
    (published,) = tmp_path.glob("home/store/countdown/*")
    training = json.loads((published / "summary.json").read_text())["results"]["training"]
    assert training.items() >= {"steps": 8, "episodes": 8 * 32 - 8, "resumed": True}.items()
    explorer = json.loads((published / "training/metrics.json").read_text())["explorer"]
    assert explorer["1"]["experience_pipeline/repeated_count"] == 8
    # Batches 4 and 5 are rolled out again from step 3. Syncs then follow batches 5 and 7, as they would have.
    assert [explorer[str(batch)]["rollout/model_version"] for batch in range(1, 7)] == [0, 0, 0, 3, 3, 4]
    assert "Resuming from the checkpoint of step 3" in command.output
