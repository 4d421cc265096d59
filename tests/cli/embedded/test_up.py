"""`trinity-ops up`, driven as a user drives it: real scheduler, Ray, Trinity, vLLM and S3. The tests share one."""

import json
import re
import shlex
import shutil
import subprocess

import httpx
import pytest
import yaml

from tests.support.apis import AirflowApi, DagRun, RayApi
from tests.support.browser import browser_page
from tests.support.command import OWN_BENCHMARKS, eventually, watched
from tests.support.external import lm_eval_on_made_up_data
from tests.support.models import save_tiny_step
from tests.support.seaweed import BUCKET
from trinity_ops import shipped

pytestmark = pytest.mark.stack


class Up(AirflowApi):
    def __init__(self, command):
        self.command = command
        command.wait_for("Ctrl-C stops everything", 600)
        super().__init__(*re.search(r"Airflow: (\S+)\nLogin: +(\S+) / (\S+)", command.output).groups())
        self.source_line = re.search(r"^  (\. .*)", command.output, re.MULTILINE)[1]
        connection = json.loads(self.shell("printenv AIRFLOW_CONN_RAY_DEFAULT"))
        self.ray = RayApi(connection["host"], connection["password"])

    def shell(self, line):
        return subprocess.check_output(["sh", "-c", f"{self.source_line} && {line}"], text=True)

    def trigger(self, run, dag="bench_countdown", **conf):
        self.shell(f"airflow dags trigger {dag} --run-id {run} --conf {shlex.quote(json.dumps(conf))}")
        return DagRun(self, dag, run)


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
    dag = up.get("/dags/bench_countdown")
    assert not dag["is_paused"] and dag["next_dagrun_run_after"] is None
    assert up.get("/dags/~/dagRuns")["total_entries"] == 0
    run = "/trinity-ops/runs/countdown/20270101-000000-abcd1234"
    pages = ["/trinity-ops/", "/trinity-ops/benchmarks/countdown", run, f"{run}/files/summary.json"]
    pages += ["/trinity-ops/compare", "/trinity-ops/dag-run?dag_id=a&run_id=b", "/api/v2/dags"]
    assert {httpx.get(up.url + page).status_code for page in pages} == {401}


def test_it_tells_the_token_that_rays_dashboard_asks_for(up):
    url, token = re.search(r"Ray: +(\S+)\nToken: +(\S+)", up.command.output).groups()
    assert url == up.ray.url
    assert httpx.post(f"{url}/api/authenticate", headers={"Authorization": f"Bearer {token}"}).is_success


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
    assert len(dags) == 12 and not any(dag["has_import_errors"] or dag["is_stale"] for dag in dags)
    (own / "broken.yaml").write_text("trinty: {}")  # long before Airflow would parse it again by itself
    eventually(lambda: "Did you mean 'trinity'" in errors()[0]["stack_trace"], 90)
    (own / "broken.yaml").unlink()
    eventually(lambda: not errors(), 90)


def test_a_misspelt_key_fails_before_ray_and_is_recorded_as_broken(up, seaweed):
    run = up.trigger("typo", totl_steps=2)
    states = run.finish()
    assert (states["configure"], states["train"], states["run"]) == ("failed", "upstream_failed", "failed")
    assert up.ray.jobs() == []
    (name,) = (name for name in seaweed.objects("up/") if name.endswith("summary.json"))
    verdict = json.loads(seaweed.read(f"up/{name}"))["verdict"]
    assert (verdict["status"], verdict["stage"]) == ("broken", "configure")
    assert "Did you mean 'total_steps'" in verdict["headline"]


def test_a_triggered_run_ends_green_with_its_artifacts_in_s3(up, seaweed, tiny_model):
    """The profile's own model takes twice as long, and `make benchmarks` trains it."""
    reward = {"buffer.explorer_input.taskset.default_reward_fn_type": "tests.support.rewards.RewardThatDiffersByReply"}
    small = {"model_path": str(tiny_model), "overrides": reward, "total_steps": 2, "eval_limit": 20}
    run = up.trigger("green", lr=1e-3, label="a first try", **small)
    states = run.finish()
    assert set(states.values()) == {"success"}, run.log("verdict")
    assert "step 2/2: mean reward" in run.log("train")
    assert "Swap proven" in run.log("evaluate")
    up.ray.assert_idle()

    prefix = run.xcom("publish", "location").removeprefix(f"s3://{BUCKET}/")
    objects, manifest = seaweed.objects(prefix), json.loads(seaweed.read(f"{prefix}manifest.json"))["files"]
    assert {name: entry["size"] for name, entry in manifest.items()} == {
        name: entry["Size"] for name, entry in objects.items() if name != "manifest.json"
    }
    assert yaml.safe_load(seaweed.read(f"{prefix}config.yaml"))["algorithm"]["optimizer"]["lr"] == 1e-3
    first_step = json.loads(seaweed.read(f"{prefix}training/metrics.json"))["trainer"]["1"]
    assert first_step["actor/lr"] == pytest.approx(0.55e-3)  # halfway down its cosine
    assert first_step["actor/grad_norm"] > 0
    summary = json.loads(seaweed.read(f"{prefix}summary.json"))
    results = summary["results"]
    assert (summary["purpose"], summary["label"]) == ("manual", "a first try")
    assert {name: found["episodes"] for name, found in results["analysis"].items()} == {
        "training": 64,
        "base": 20,
        "trained": 20,
    }
    assert results["scores"]["models"]["base"]["weights"] != results["scores"]["models"]["trained"]["weights"]

    visible = json.dumps(up.ray.jobs()).encode() + b"".join(
        seaweed.read(prefix + n) for n in objects if "model/" not in n
    )
    assert seaweed.secret.encode() not in visible and up.ray.token.encode() not in visible


def test_three_steps_are_scored_on_one_server_from_the_form_to_a_download(up, seaweed, smol_model, tmp_path):
    for step in (1, 2, 10):
        save_tiny_step(tmp_path / "run", step, smol_model)
    lm_eval_on_made_up_data(up.command.folder / "own")
    script = "<script>document.title = 'ran'</script>"
    countdown = (shipped.BENCHMARKS / "countdown.yaml").read_text()
    (up.command.folder / "own/hostile.yaml").write_text(countdown.replace("Subtract or add.", script))
    with browser_page(up) as page:
        page.goto("/dags/eval_checkpoint")
        page.get_by_role("button", name="Trigger").first.click()
        typed = {"checkpoint": tmp_path / "run", "benchmarks": "hostile, lm_eval_gsm8k", "steps": "all"}
        for name, value in (typed | {"eval_limit": "4e0"}).items():
            page.locator(f"[name=element_{name}]").fill(str(value))
        page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
        (started,) = eventually(lambda: up.get("/dags/eval_checkpoint/dagRuns")["dag_runs"], 30)
        page.goto("about:blank")  # its polling would take one of the two cores
        run = DagRun(up, "eval_checkpoint", started["dag_run_id"])
        assert set(run.finish().values()) == {"success"}, run.log("verdict")

        page.goto(f"{run.path.replace('dagRuns', 'runs')}/plugin/benchmark")
        report = page.frame_locator("iframe")
        report.get_by_role("img", name="Solved, by training step").locator("circle").nth(5).wait_for()
        report.locator("summary").first.click()
        assert report.get_by_text(script).first.is_visible() and report.locator("main script").count() == 0
        with page.expect_download() as download:
            report.get_by_role("link", name="summary.json").click()
        results = json.loads(download.value.path().read_text())["results"]

    assert results["steps"] == {"step_1": 1, "step_2": 2, "step_10": 10}
    for scores in results["scores"].values():
        assert len({model["weights"] for model in scores["models"].values()}) == 3
        assert [model["overall"]["episodes"] for model in scores["models"].values()] == [4, 4, 4]
        assert scores["serving"]["tokens_per_second"] > 0
    assert {task["try_number"] for task in run.get("/taskInstances")["task_instances"]} == {1}
    assert run.log("serve").count("Starting vLLM") == 1 and "Swap proven" in run.log("evaluate")
    prefix = run.xcom("publish", "location").removeprefix(f"s3://{BUCKET}/")
    replies = [seaweed.read(f"{prefix}evaluation/lm_eval_gsm8k/{label}.jsonl") for label in results["steps"]]
    assert len({json.loads(min(each.splitlines()))["messages"][-1]["content"] for each in replies}) == 3

    links = run.get("/taskInstances/publish/links")["extra_links"]
    assert links["Ray job"] == f"{up.ray.url}/#/jobs/{run.xcom('publish', 'job_id')}"
    assert up.http.get(links["Report"]).status_code == 200
    for outside in ("..%2F..%2Fbaseline.json", "%2Fetc%2Fpasswd", "model/..%2F..%2F..%2F..%2Fready"):
        assert up.http.get(f"{links['Report']}/files/{outside}").status_code == 404
    events = up.get("/assets/events?source_dag_id=eval_checkpoint")["asset_events"]
    assert {event["name"] for event in events} == {"trinity_ops", "trinity_ops.eval_checkpoint"}
    assert events[0]["extra"]["location"] == run.xcom("publish", "location")
    up.ray.assert_idle()


def test_rollouts_in_a_bucket_are_analysed_and_published(up, seaweed):
    rows = [{"input": "2 + 2?", "output": text, "score": score, "step": 1} for text, score in (("4", 1), ("5", 0.1))]
    seaweed.client().put_object(Bucket=BUCKET, Key="dumps/1.jsonl", Body="\n".join(map(json.dumps, rows)))
    run = up.trigger("dumps", "analyze_rollouts", path=f"s3://{BUCKET}/dumps")
    assert set(run.finish().values()) == {"success"}, run.log("verdict")
    assert run.xcom("verdict", "headline").endswith("1 of 2 episodes solved (50.0%)")
    prefix = run.xcom("analyze", "location").removeprefix(f"s3://{BUCKET}/")
    assert {"report.html", "episodes.parquet"} <= seaweed.objects(prefix).keys()


def test_the_digest_asks_the_real_airflow_about_each_scheduled_benchmark(up):
    site_file = up.command.folder / "home/airflow/site.yaml"
    original = site_file.read_text()
    site = yaml.safe_load(original)
    site["benchmarks"]["gsm8k"]["schedule"] = "0 0 1 1 *"
    site_file.write_text(yaml.safe_dump(site))
    try:
        run = up.trigger("morning", "nightly_digest")
        assert run.finish()["run"] == "success", run.log("digest")
    finally:
        site_file.write_text(original)
    assert "gsm8k: missed: no run started at" in run.xcom("digest", "return_value")
    assert (
        "gsm8k: missed: no run started at" in up.http.get(f"/trinity-ops/dag-run?dag_id={run.dag}&run_id=morning").text
    )


@pytest.mark.slow
def test_a_loss_that_raises_under_ppo_turns_train_red(up, tiny_model):
    overrides = {
        "algorithm.algorithm_type": "ppo",
        "algorithm.policy_loss_fn": "tests.support.faults.LossThatRaisesOnItsSecondCall",
        "trainer.max_token_len_per_gpu": 4096,  # one call a step
    }
    run = up.trigger("loss", model_path=str(tiny_model), total_steps=3, critic_lr=1e-4, overrides=overrides)
    states = run.finish()
    assert (states["train"], states["merge"], states["run"]) == ("failed", "upstream_failed", "failed")
    assert "after 1 of 3 steps. Cause: FloatingPointError: the loss blew up" in run.xcom("train", "cause")
    assert "the loss blew up" in run.log("train")
    with open(f"{run.xcom('configure', 'run_dir')}/training/metrics/trainer.jsonl") as metrics:  # noqa: PTH123
        assert json.loads(next(metrics))["values"]["critic/vf_loss"] > 0
    up.ray.assert_idle()


@pytest.mark.slow
def test_an_engine_that_cannot_start_turns_train_red(up, tiny_model):
    overrides = {"explorer.rollout_model.extra_engine_args.kv_cache_memory_bytes": 2**50}
    run = up.trigger("engine", model_path=str(tiny_model), overrides=overrides)
    assert run.finish()["train"] == "failed"
    assert re.search("Cause: ValueError: Available memory .* on kv cache", run.xcom("train", "cause"))
    up.ray.assert_idle()


def test_a_run_that_is_marked_as_failed_ends_red_and_is_recorded_as_stopped(up, seaweed, tiny_model):
    run = up.trigger("stopped", model_path=str(tiny_model))
    eventually(lambda: run.states()["train"] == "deferred", 600, pause=0.1)  # mostly before its trigger starts
    up.send("PATCH", run.path, state="failed")
    states = run.finish(300)
    assert (states["train"], states["publish"], states["verdict"], states["run"]) == (
        "failed",
        "skipped",
        "failed",
        "failed",
    )
    location = run.xcom("verdict", "outcome")["location"].removeprefix(f"s3://{BUCKET}/")
    verdict = json.loads(seaweed.read(f"{location}summary.json"))["verdict"]
    assert (verdict["status"], verdict["stage"]) == ("broken", "train")
    assert verdict["headline"].startswith("stopped during train")
    up.ray.assert_idle()


def test_ctrl_c_in_mid_training_leaves_nothing_and_nothing_left_the_machine(up, tiny_model):
    up.trigger("interrupted", model_path=str(tiny_model))
    eventually(lambda: "Trainer" in up.ray.actors(), 900)
    assert up.command.interrupt() == 0
    up.command.assert_it_kept_to_itself()
