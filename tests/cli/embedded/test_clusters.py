"""Clusters of several real Ray nodes, all on this machine's loopback."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.support.command import OWN_BENCHMARKS, eventually, watched
from tests.support.ports import free_ports
from trinity_ops.cli.embedded import ray_nodes
from trinity_ops.cli.embedded.ray_nodes import ray_head, ray_worker

pytestmark = pytest.mark.stack


def ask(head, path):
    return httpx.get(head.url + path, headers={"Authorization": f"Bearer {head.token}"}).json()


def nodes_of(head):
    """The head's id, then the worker's."""
    alive = [node for node in ask(head, "/api/v0/nodes")["data"]["result"]["result"] if node["state"] == "ALIVE"]
    return [node["node_id"] for node in sorted(alive, key=lambda node: not node["is_head_node"])]


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """It has no GPU, and can import the user's workflow."""
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(OWN_BENCHMARKS), prepend=os.pathsep)
            head = stack.enter_context(ray_head(tmp_path_factory.mktemp("head") / "ray.log", logical_gpus=0))
        yield head


@contextmanager
def gpu_node(head, folder, *, has_workflow=True, hidden=None):
    """`hidden` is a folder of which the node gets an empty one of its own."""
    with pytest.MonkeyPatch.context() as patch:
        if has_workflow:
            patch.setenv("PYTHONPATH", str(OWN_BENCHMARKS), prepend=os.pathsep)
        if hidden:
            isolated, real = (
                ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hidden)],
                ray_nodes.running,
            )
            patch.setattr(ray_nodes, "running", lambda name, command, *more: real(name, [*isolated, *command], *more))
        with ray_worker(folder / "worker.log", 2, head.address, head.token) as node:
            node.wait_until(lambda: head.count_nodes() == 2, 120)
            yield
    eventually(lambda: head.count_nodes() == 1, 90)


@pytest.fixture
def run_on(head, tmp_path, tiny_model):
    def run(retries=0):
        site = {"benchmarks_dir": str(OWN_BENCHMARKS), "profile": "cpu", "retries": retries}
        (tmp_path / "site.yaml").write_text(json.dumps(site))
        flags = [f"--site={tmp_path}/site.yaml", f"--model-path={tiny_model}", f"--ray-url={head.url}"]
        return watched("run", "spelling", *flags, folder=tmp_path, env={"RAY_AUTH_TOKEN": head.token})

    return run


def assert_refused_before_training(command, message):
    assert command.process.wait(300) == 1
    assert message in command.output.splitlines()[-1]
    assert "Starting Trinity" not in command.output


@pytest.mark.slow
def test_a_shape_that_the_cluster_lacks_fails_without_a_retry(run_on):
    """It comes first, while the cluster has not yet lost a node."""
    with run_on(retries=2) as command:
        assert_refused_before_training(command, "needs 1 node(s) with 2 GPUs each, but the cluster's nodes have [0]")
    assert command.output.count("the cluster lacks 1 x 2") == 1


@pytest.mark.slow
def test_a_users_benchmark_runs_with_each_job_in_its_place(head, run_on, tmp_path):
    with gpu_node(head, tmp_path), run_on() as command:
        on_head, on_worker = nodes_of(head)
        command.wait_for("serve: Starting vLLM", 900)
        actors = ask(head, "/api/v0/actors?detail=1&limit=1000")["data"]["result"]["result"]
        assert command.process.wait(600) == 0, command.output

    jobs = {job["submission_id"].split("-")[1]: job for job in ask(head, "/api/jobs/") if job["submission_id"]}
    assert {stage: job["driver_node_id"] for stage, job in jobs.items()} == {
        **dict.fromkeys(("configure", "train", "merge", "serve", "analyze", "publish"), on_head),
        "evaluate": on_worker,
    }
    holding_gpus = [a for a in actors if a["class_name"].endswith(("WorkerDict", "vLLMRolloutModel"))]
    assert [actor["node_id"] for actor in holding_gpus] == [on_worker, on_worker]
    (summary,) = tmp_path.glob("home/store/spelling/*/summary.json")
    assert json.loads(summary.read_text())["results"]["analysis"]["trained"]["turns"]["failure"] == {"2": 4}


@pytest.mark.slow
def test_a_workflow_that_one_node_cannot_import_is_named(head, run_on, tmp_path):
    with gpu_node(head, tmp_path, has_workflow=False), run_on() as command:
        node = nodes_of(head)[1][:8]
        assert_refused_before_training(command, f"({node}): Cannot import the workflow spelling.SpellingWorkflow")


@pytest.mark.slow
def test_a_run_folder_that_is_not_shared_is_named(head, run_on, tmp_path):
    if subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("a node's own mounts need root")
    (runs := tmp_path / "home/runs").mkdir(parents=True)
    with gpu_node(head, tmp_path, hidden=runs), run_on() as command:
        assert_refused_before_training(command, "is not shared with it")


@pytest.mark.slow
def test_ctrl_c_stops_the_jobs_on_a_cluster_that_stays(head, run_on, tmp_path):
    with gpu_node(head, tmp_path), run_on() as command:
        command.wait_for("Starting Trinity", 300)
        assert command.interrupt() == 130
        assert [job["entrypoint"] for job in ask(head, "/api/jobs/") if job["status"] in ("PENDING", "RUNNING")] == []


def dlc_job(tmp_path, *flags):
    """The same command in two pods. The worker starts first."""
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0])}
    job["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    command = ("run", "countdown", "--dlc", "--profile=cpu", "--gpu_per_node=1", f"--home={tmp_path}/shared", *flags)
    with ExitStack() as stack:
        pods = {}
        for rank in "10":
            (tmp_path / rank).mkdir()
            pods[rank] = stack.enter_context(watched(*command, folder=tmp_path / rank, env=job | {"RANK": rank}))
            pods[rank].wait_for("Waiting for", 120)
        statuses = pods["0"].process.wait(900), pods["1"].process.wait(60)
    for pod in pods.values():
        pod.assert_it_kept_to_itself()
    return statuses, pods["0"].output


@pytest.mark.slow
def test_dlc_pods_form_a_cluster_all_exit_and_rank_0_carries_the_failure(tmp_path):
    statuses, output = dlc_job(tmp_path, "--model_path=/no/model")
    assert statuses == (1, 0)
    assert "configure failed: There is no model folder" in output


@pytest.mark.slow
def test_dlc_trains_across_its_pods(tmp_path, tiny_model):
    statuses, output = dlc_job(tmp_path, f"--model_path={tiny_model}", "--total_steps=2", "--eval_limit=4")
    assert statuses == (0, 0), output
    (summary,) = tmp_path.glob("shared/store/countdown/*/summary.json")
    assert json.loads(summary.read_text())["results"]["hardware"]["nodes"] == 2
