"""`trinity-ops up`, driven as a user drives it: real scheduler, Ray, Trinity, vLLM and S3. The tests share one."""

import json
import re
import shlex
import shutil
import subprocess

import httpx
import pytest
import yaml

from tests.support.command import OWN_BENCHMARKS, eventually, watched
from tests.support.seaweed import BUCKET

pytestmark = pytest.mark.stack

DAG = "/api/v2/dags/bench_countdown"


class Up:
    def __init__(self, command):
        self.command = command
        command.wait_for("Ctrl-C stops everything", 300)
        url, user, password = re.search(r"Airflow: (\S+)\nLogin: +(\S+) / (\S+)", command.output).groups()
        self.source_line = re.search(r"^  (\. .*)", command.output, re.MULTILINE)[1]
        self.http = httpx.Client(base_url=url, timeout=60)
        self.anonymous_status = self.http.get(DAG).status_code
        token = self.http.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
        self.http.headers["Authorization"] = f"Bearer {token}"

    def get(self, path):
        return self.http.get(DAG + path).raise_for_status().json()

    def shell(self, line):
        return subprocess.check_output(["sh", "-c", f"{self.source_line} && {line}"], text=True)

    def trigger(self, run, **conf):
        self.shell(f"airflow dags trigger bench_countdown --run-id {run} --conf {shlex.quote(json.dumps(conf))}")

    def finish(self, run):
        """Wait for the run, and return its tasks' states."""
        eventually(lambda: self.get(f"/dagRuns/{run}")["state"] in ("success", "failed"), 900)
        states = {
            task["task_id"]: task["state"] for task in self.get(f"/dagRuns/{run}/taskInstances")["task_instances"]
        }
        return states | {"run": self.get(f"/dagRuns/{run}")["state"]}

    def log(self, run, task):
        return json.dumps(self.get(f"/dagRuns/{run}/taskInstances/{task}/logs/1")["content"])

    def xcom(self, run, task, key):
        return self.get(f"/dagRuns/{run}/taskInstances/{task}/xcomEntries/{key}")["value"]

    def ray(self, path):
        connection = json.loads(self.shell("printenv AIRFLOW_CONN_RAY_DEFAULT"))
        return httpx.get(
            connection["host"] + path, headers={"Authorization": f"Bearer {connection['password']}"}
        ).json()

    def assert_the_cluster_is_idle(self):
        def busy():
            jobs = [job["entrypoint"] for job in self.ray("/api/jobs/") if job["status"] in ("PENDING", "RUNNING")]
            actors = self.ray("/api/v0/actors?limit=1000")["data"]["result"]["result"]
            return jobs + [actor["class_name"] for actor in actors if actor["state"] != "DEAD"]

        eventually(lambda: not busy(), 30)


@pytest.fixture(scope="module")
def up(seaweed, smol_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    (folder / "own").mkdir()
    (folder / "site.yaml").write_text("benchmarks_dir: own")
    with watched(
        "up",
        "--profile=cpu",
        f"--site={folder}/site.yaml",
        f"--store=s3://{BUCKET}/up",
        folder=folder,
        env=seaweed.environment,
    ) as command:
        yield Up(command)


def test_it_starts_no_run_and_lets_nobody_in(up):
    assert not up.get("")["is_paused"] and up.get("")["next_dagrun_run_after"] is None
    assert up.get("/dagRuns")["total_entries"] == 0
    assert up.anonymous_status == 401


def test_a_dropped_file_becomes_a_dag_and_a_broken_one_harms_no_other(up):
    own = up.command.folder / "own"
    shutil.copy(OWN_BENCHMARKS / "spelling.yaml", own)
    (own / "broken.yaml").write_text("taks: {}")

    def errors():
        return up.http.get("/api/v2/importErrors").json()["import_errors"]

    (error,) = eventually(errors, 90)
    assert error["filename"] == "broken.yaml.py" and "Did you mean 'tasks'" in error["stack_trace"]
    eventually(lambda: up.http.get("/api/v2/dags/bench_spelling").is_success, 90)
    dags = up.http.get("/api/v2/dags").json()["dags"]
    assert len(dags) == 6 and not any(dag["has_import_errors"] or dag["is_stale"] for dag in dags)
    (own / "broken.yaml").unlink()
    eventually(lambda: not errors(), 90)


def test_a_misspelt_key_fails_before_ray_and_is_recorded_as_broken(up, seaweed):
    up.trigger("typo", totl_steps=2)
    states = up.finish("typo")
    assert (states["configure"], states["train"], states["run"]) == ("failed", "upstream_failed", "failed")
    assert up.ray("/api/jobs/") == []
    (name,) = (name for name in seaweed.objects("up/") if name.endswith("summary.json"))
    verdict = json.loads(seaweed.read(f"up/{name}"))["verdict"]
    assert (verdict["status"], verdict["stage"]) == ("broken", "configure")
    assert "Did you mean 'total_steps'" in verdict["headline"]


def test_a_triggered_run_ends_green_with_its_artifacts_in_s3(up, seaweed):
    up.trigger("green", total_steps=2, lr=1e-5)
    states = up.finish("green")
    assert set(states.values()) == {"success"}, up.log("green", "verdict")
    assert "step 2/2: mean reward" in up.log("green", "train")
    assert "Swap proven" in up.log("green", "evaluate")
    up.assert_the_cluster_is_idle()

    prefix = up.xcom("green", "publish", "location").removeprefix(f"s3://{BUCKET}/")
    objects, manifest = seaweed.objects(prefix), json.loads(seaweed.read(f"{prefix}manifest.json"))["files"]
    assert {name: entry["size"] for name, entry in manifest.items()} == {
        name: entry["Size"] for name, entry in objects.items() if name != "manifest.json"
    }
    assert yaml.safe_load(seaweed.read(f"{prefix}config.yaml"))["algorithm"]["optimizer"]["lr"] == 1e-5
    assert json.loads(seaweed.read(f"{prefix}training/metrics.json"))["trainer"]["2"]["actor/lr"] == 1e-5
    results = json.loads(seaweed.read(f"{prefix}summary.json"))["results"]
    assert {name: found["episodes"] for name, found in results["analysis"].items()} == {
        "training": 64,
        "base": 100,
        "trained": 100,
    }
    assert results["scores"]["models"]["base"]["weights"] != results["scores"]["models"]["trained"]["weights"]

    token = json.loads(up.shell("printenv AIRFLOW_CONN_RAY_DEFAULT"))["password"]
    visible = json.dumps(up.ray("/api/jobs/")).encode() + b"".join(
        seaweed.read(prefix + n) for n in objects if "model/" not in n
    )
    assert seaweed.secret.encode() not in visible and token.encode() not in visible


def test_a_loss_that_raises_under_ppo_turns_train_red(up, tiny_model):
    overrides = {
        "algorithm.algorithm_type": "ppo",
        "algorithm.policy_loss_fn": "tests.support.faults.LossThatRaisesOnItsSecondCall",
        "trainer.max_token_len_per_gpu": 4096,  # one call a step
    }
    up.trigger("loss", model_path=str(tiny_model), total_steps=3, critic_lr=1e-4, overrides=overrides)
    states = up.finish("loss")
    assert (states["train"], states["merge"], states["run"]) == ("failed", "upstream_failed", "failed")
    assert "after 1 of 3 steps. Cause: FloatingPointError: the loss blew up" in up.xcom("loss", "train", "cause")
    assert "the loss blew up" in up.log("loss", "train")
    with open(f"{up.xcom('loss', 'configure', 'run_dir')}/training/metrics.json") as metrics:  # noqa: PTH123
        assert json.load(metrics)["trainer"]["1"]["critic/vf_loss"] > 0
    up.assert_the_cluster_is_idle()


def test_an_engine_that_cannot_start_turns_train_red(up, tiny_model):
    overrides = {"explorer.rollout_model.extra_engine_args.kv_cache_memory_bytes": 2**50}
    up.trigger("engine", model_path=str(tiny_model), overrides=overrides)
    assert up.finish("engine")["train"] == "failed"
    assert re.search("Cause: ValueError: Available memory .* on kv cache", up.xcom("engine", "train", "cause"))
    up.assert_the_cluster_is_idle()


def test_ctrl_c_in_mid_training_leaves_nothing_and_nothing_left_the_machine(up, tiny_model):
    up.trigger("interrupted", model_path=str(tiny_model))
    eventually(
        lambda: (
            "Trainer"
            in json.dumps(up.ray("/api/v0/actors?filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"))
        ),
        300,
    )
    assert up.command.interrupt() == 0
    up.command.assert_it_kept_to_itself()
