"""Real Trinity and vLLM on a tiny model, killed in the middle of their work."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.command import eventually
from tests.support.models import save_tiny_step

pytestmark = pytest.mark.faults

AWKWARD = """it's "a" $(touch planted) ${HOME} {{ 7 * 7 }}"""


def processes_named(deployment, text):
    found = []
    for process in (*deployment.processes("ray-head"), *deployment.processes("ray-worker")):
        with suppress(psutil.NoSuchProcess):
            if text in " ".join(process.cmdline()):
                found.append(process)
    return found


def lines_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_a_killed_trainer_goes_on_from_its_last_sound_checkpoint(deployment, airflow, trigger, ray, s3, tiny_model):
    airflow.send("PATCH", "/dags/bench_countdown", is_paused=False)
    overrides = {"trainer.save_interval": 2, "buffer.explorer_input.taskset.format.system_prompt": AWKWARD}
    run = trigger("bench_countdown", model_path=str(tiny_model), total_steps=8, eval_limit=4, overrides=overrides)
    eventually(lambda: run.states()["configure"] == "success", 180)
    folder = Path(run.xcom("configure", "run_dir"))

    def kill_the_trainer_at(step, attempt):
        def reached():
            log, tries = folder / "logs/trinity.log", len(list(folder.glob("earlier_tries/*")))
            return tries == attempt - 1 and log.exists() and f"Training at step {step} started" in log.read_text()

        eventually(reached, 400, pause=0.05)
        for process in processes_named(deployment, "ray::Trainer"):
            process.kill()

    kill_the_trainer_at(2, attempt=1)  # before the first save
    kill_the_trainer_at(6, attempt=2)  # between two
    assert set(run.finish().values()) == {"success"}, run.log("train", 3)
    assert "Starting over from step 0" in run.log("train", 2) and "checkpoint of step 4" in run.log("train", 3)
    assert re.findall(r"step (\d)/8", run.log("train", 3)) == list("5678")
    ray.assert_idle()

    prefix = run.xcom("publish", "location").removeprefix(f"s3://{s3.bucket}/")
    summary, metrics = (json.loads(s3.read(prefix + name)) for name in ("summary.json", "training/metrics.json"))
    assert summary["results"]["training"].items() >= {"steps": 8, "episodes": 8 * 32, "resumed": True}.items()
    assert [metrics["explorer"][str(step)]["rollout/model_version"] for step in range(1, 9)] == list(range(8))
    episodes = lines_in(folder / "training/episodes.jsonl")
    assert sorted({row["info"]["task_index"]["index"] for row in episodes}) == list(range(32))
    assert len(episodes) == 8 * 32 and AWKWARD in episodes[-1]["prompt_text"]

    shown = [
        json.dumps(ray.jobs()),
        *(
            json.dumps(run.get(f"/taskInstances/{task}/xcomEntries/return_value"))
            for task in ("configure", "serve", "publish")
        ),
    ]
    seen = "".join(shown).encode() + b"".join(s3.read(prefix + name) for name in s3.objects(prefix))
    seen += b"".join(
        path.read_bytes() for root in (folder, deployment.folder / "opt/airflow/logs") for path in root.rglob("*.log")
    )
    assert [name for name, secret in deployment.secrets.items() if secret.encode() in seen] == []


def test_the_next_night_starts_from_step_0_and_a_stalled_try_is_retried(deployment, airflow, trigger, ray, tiny_model):
    from trinity_ops import shipped

    own = deployment.folder / "deploy/benchmarks/countdown.yaml"
    own.write_text((shipped.BENCHMARKS / "countdown.yaml").read_text() + "stall_minutes: 0.7\n")
    airflow.send("PATCH", "/dags/bench_countdown", is_paused=False)
    run = trigger("bench_countdown", model_path=str(tiny_model), total_steps=50)
    eventually(lambda: run.states()["train"] == "deferred" and "step 1/50" in run.log("train"), 400)
    own.unlink()
    for process in processes_named(deployment, "ray::Trainer"):
        process.suspend()
    eventually(lambda: run.get("/taskInstances/train")["try_number"] == 2 and run.states()["train"] == "deferred", 240)
    assert "Training stalled" in run.log("train")
    eventually(lambda: "Explorer" in ray.actors(), 180)
    airflow.send("PATCH", run.path, state="failed")
    ray.assert_idle()
    assert {json.loads(path.read_text())["seconds"] for path in deployment.folder.glob("shared/runs/leases/0*")} == {0}


def test_a_run_is_marked_as_failed_while_the_triggerer_is_down(deployment, airflow, trigger, ray, tiny_model):
    airflow.send("PATCH", "/dags/bench_countdown", is_paused=False)
    run = trigger("bench_countdown", model_path=str(tiny_model), total_steps=50)
    eventually(lambda: "Explorer" in ray.actors(), 300)
    deployment.stop("triggerer")
    try:
        airflow.send("PATCH", run.path, state="failed")
        assert run.finish(120)["run"] == "failed"
        ray.assert_idle()
    finally:
        deployment.start("triggerer")


def test_vllm_dies_and_then_only_evaluate_is_cleared(deployment, airflow, trigger, ray, smol_model, tmp_path):
    for step in (1, 2):
        save_tiny_step(tmp_path / AWKWARD, step, smol_model)
    run = trigger(
        "eval_checkpoint", checkpoint=str(tmp_path / AWKWARD), benchmarks="countdown", steps="all", eval_samples=4
    )
    eventually(lambda: run.states()["prepare"] == "success", 120)
    scored = Path(run.xcom("prepare", "run_dir"), "evaluation/countdown")
    eventually(lambda: (scored / "step_2.jsonl").exists() and (scored / "step_2.jsonl").stat().st_size, 300, pause=0.02)
    for process in processes_named(deployment, "VLLM::EngineCore"):
        process.kill()
    assert set(run.finish().values()) == {"success"}, run.log("evaluate")
    assert "died and came back" in run.log("evaluate") and run.log("evaluate").count("step_2: running") == 1
    interrupted = shutil.copytree(scored, tmp_path / "interrupted")
    ray.assert_idle()

    clear = {"dag_run_id": run.run, "task_ids": ["evaluate"], "dry_run": False, "only_failed": False}
    airflow.send("POST", "/dags/eval_checkpoint/clearTaskInstances", **clear)
    eventually(lambda: run.states()["evaluate"] == "deferred", 120)
    ray.stop(run.xcom("serve", "job_id"))  # as when its node is lost
    assert "Ready after" in run.log("serve", 2)
    assert set(run.finish().values()) == {"success"}, run.log("evaluate", 2)
    assert "Starting another" in run.log("evaluate", 3) and "running 400 episodes" in run.log("evaluate", 3)
    ray.assert_idle()

    def replies(folder):
        return sorted(
            (row["task"], row["sample"], row["messages"][-1]["content"]) for row in lines_in(folder / "step_2.jsonl")
        )

    # The restarted server first held step 1's weights, so any reply of those would show here.
    assert len(replies(scored)) == 400 and replies(interrupted) == replies(scored)
    assert not list(deployment.folder.rglob("planted")) + list(deployment.scratch.rglob("planted"))
