"""The DAGs of experiments and bisections, through the commands, on real Airflow and Ray."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.apis import AirflowApi, DagRun
from tests.support.command import ROOT, trinity_ops, watched
from tests.support.repositories import GitRepository, tiny_package, trinity_repository
from tests.support.studies import Lab
from trinity_ops.cli.embedded.airflow_services import airflow_services
from trinity_ops.cli.embedded.ray_nodes import ray_head
from trinity_ops.cli.embedded.workspace import airflow_environment
from trinity_ops.store import index
from trinity_ops.store.backends import open_store
from trinity_ops.store.nights import nightly_series

pytestmark = pytest.mark.stack


def learner(level):
    return tiny_package(f"import random\ndef solved(seed): return round(random.Random(seed).gauss({level}, 3))")


@pytest.fixture(scope="module")
def light_ray(tmp_path_factory):
    """A cluster whose jobs find the light `trinity-ops` first."""
    folder = tmp_path_factory.mktemp("ray")
    shim = f'#!/bin/sh\nPATH={ROOT}/tests/support/light_runs:$PATH exec /usr/bin/env "$@"\n'
    (folder / "env").write_text(shim)
    (folder / "env").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        with ray_head(folder / "ray.log", logical_gpus=8) as head:
            patch.undo()
            yield head


def study(command, *words, folder, env=None, seconds=1800):
    with watched(command, "countdown", "--profile=cpu", "--json", *words, folder=folder, env=env) as running:
        status = running.process.wait(seconds)
    output = running.output
    assert "\n{\n" in output, output
    return status, json.JSONDecoder().raw_decode(output, output.index("\n{\n") + 1)[0], running


def test_an_experiment_calls_a_commit_worse_and_a_bisection_names_it(light_ray, tmp_path):
    repository = GitRepository(tmp_path / "envs")
    repository.commit("Start", learner(300))
    repository.commit("Break | learning @someone", learner(120))
    repository.commit("Add more words", {"README": "more words"})
    good, culprit, last = repository.commits
    (tmp_path / "site.yaml").write_text(yaml.dump({"code": {"my-envs": {"git": str(repository.path)}}}))
    common = (f"--site={tmp_path}/site.yaml", f"--ray-url={light_ray.url}")
    settings = {"folder": tmp_path, "env": {"RAY_AUTH_TOKEN": light_ray.token}}

    vary = (f"--vary=code.my-envs={good},main", "--seeds=2", f"--markdown={tmp_path}/comment.md")
    status, result, _ = study("experiment", *vary, *common, **settings)
    assert (status, result["status"]) == (1, "worse"), result
    assert [arm["code"] for arm in result["arms"]] == [{"my-envs": good}, {"my-envs": last}]
    assert [[trial["seed"] for trial in arm["trials"]] for arm in result["arms"]] == [[42, 43], [42, 43]]
    assert result["arms"][1]["differences"]["score"]["change"] == pytest.approx(-0.45, abs=0.02)
    assert "| worse |" in (tmp_path / "comment.md").read_text()
    assert "Training reward by step" in Path(result["report"]).read_text()

    status, result, _ = study("bisect", f"--good={good}", "--bad=main", *common, **settings)
    assert (status, result["status"], result["first"]["id"]) == (0, "commit", culprit), result
    assert result["new_runs"] == 1  # the experiment's runs stand for the two ends

    runs = index.entries(open_store(str(tmp_path / "home/store")))
    assert len(runs) == 4 + result["new_runs"]
    assert {run.purpose for run in runs} == {"experiment", "bisect"}
    assert culprit[:10] in trinity_ops("runs", f"--store={tmp_path}/home/store").stdout


@pytest.mark.slow
def test_a_commit_that_does_not_import_is_recorded_and_a_baseline_is_filled(light_ray, tmp_path):
    repository = GitRepository(tmp_path / "envs")
    good = repository.commit("Start", learner(300))
    repository.git("checkout", "-b", "typo")
    typo = repository.commit("Make a typo", tiny_package("import nothing_like_it"))
    (tmp_path / "site.yaml").write_text(yaml.dump({"code": {"my-envs": {"git": str(repository.path), "ref": "main"}}}))
    common = (f"--site={tmp_path}/site.yaml", f"--ray-url={light_ray.url}")
    settings = {"folder": tmp_path, "env": {"RAY_AUTH_TOKEN": light_ray.token}}

    status, result, _ = study("experiment", "--vary=code.my-envs=main,typo", "--seeds=1", *common, **settings)
    assert (status, result["status"], result["arms"][0]["trials"][0]["state"]) == (1, "incomplete", "finished")
    assert (
        "configure failed: This my-envs does not import: ModuleNotFoundError" in result["arms"][1]["trials"][0]["cause"]
    )

    status, result, _ = study("experiment", "--fill-baseline=2", *common, **settings)
    assert (status, result["status"]) == (0, "done")
    runs = index.entries(open_store(str(tmp_path / "home/store")))
    assert [run.code["my-envs"] for run in runs if run.status == "broken"] == [typo]
    assert [(night.seed, night.code["my-envs"]) for night in nightly_series(runs)] == [(42, good), (43, good)]


@pytest.mark.slow
def test_a_doubtful_night_is_run_again_before_its_verdict(light_ray, tmp_path):
    lab = Lab(tmp_path, reruns=1, benchmarks={"countdown": {"schedule": None}})
    lab.repository.commit("Learn a little less", tiny_package("def solved(seed): return 184 if seed == 42 else 176"))
    for solved in (200, 206, 194, 203, 197, 200, 205, 195):
        lab.outcome = lambda commit, options, solved=solved: solved
        lab.night(1, tasks=400, profile="cpu")
    env = airflow_environment(tmp_path / "airflow", lab.site, light_ray.url, light_ray.token)
    with airflow_services(tmp_path / "airflow", tmp_path / "logs", env, ["bench_countdown", "trial"]) as services:
        airflow = AirflowApi(services.url, "admin", services.password)
        airflow.send("POST", "/dags/bench_countdown/dagRuns", dag_run_id="tonight", logical_date=None)
        states = DagRun(airflow, "bench_countdown", "tonight").finish()
        (event,) = [each for each in airflow.get("/assets/events")["asset_events"] if each["name"] == "trinity_ops"]
    assert [states[task] for task in ("rerun", "publish_again", "verdict")] == ["success", "success", "failed"]
    assert event["extra"]["verdict"]["status"] == "regressed"
    night, rerun = lab.known()[-2:]
    assert (night.status, night.rerun_scores, rerun.purpose) == ("regressed", [0.44], "experiment")


@pytest.mark.slow
def test_real_trinity_commit_that_breaks_learning(tmp_path):
    repository = trinity_repository(tmp_path / "trinity", breaking=6)
    good, culprit = repository.commits[0], repository.commits[6]
    (tmp_path / "site.yaml").write_text(yaml.dump({"code": {"trinity-rft": {"git": str(repository.path)}}}))
    common = (f"--site={tmp_path}/site.yaml", "--total-steps=4")

    vary = (f"--vary=code.trinity-rft={good},{culprit}", "--seeds=3")
    status, result, command = study("experiment", *vary, *common, folder=tmp_path, seconds=3600)
    print(command.output, file=sys.stderr)
    assert (status, result["status"]) == (1, "worse")
    command.assert_it_kept_to_itself()

    status, result, command = study("bisect", f"--good={good}", "--bad=main", *common, folder=tmp_path, seconds=7200)
    print(command.output, file=sys.stderr)
    assert (status, result["status"], result["first"]["id"]) == (0, "commit", culprit)
