"""What happens to a job when Airflow or Ray fails under it. A light job stands in for training."""

import copy
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
import pytest

from tests.support.command import eventually
from tests.support.deployment import AIRFLOW
from tests.support.gateway import gateway_to
from tests.support.proxy import proxy_to
from trinity_ops.cluster.leases import GpuLease

pytestmark = pytest.mark.faults


class Light:
    def __init__(self, trigger, ray, tmp_path):
        self._trigger, self._ray, self._until = trigger, ray, tmp_path / "until"

    def start(self, dag="light", **conf):
        self.run = self._trigger(dag, until=str(self._until), **conf)
        return self.wait_until_holding()

    def wait_until_holding(self):
        eventually(lambda: "Holder" in self._ray.actors() and self.run.states()["job"] == "deferred", 120)
        return self

    def jobs(self):
        return [job for job in self._ray.jobs() if self.run.run in job["entrypoint"] and job["submission_id"]]

    def lines(self, attempt=1):
        return [int(number) for number in re.findall(r"job: line (\d+)\.", self.run.log("job", attempt))]

    def end(self):
        self._until.touch()
        assert self.run.finish(180)["run"] == "success", self.run.log("job")
        self._ray.assert_idle()

    def assert_one_job_and_every_line_once(self, attempt=1):
        self.end()
        assert len(self.jobs()) == 1
        assert self.lines(attempt) == list(range(1, self.run.xcom("job", "lines") + 1))


@pytest.fixture
def light(trigger, ray, tmp_path):
    yield Light(trigger, ray, tmp_path)
    (tmp_path / "until").touch()


@pytest.fixture
def proxy(deployment, airflow, ray):
    with proxy_to(deployment.ports[8265]) as proxy:
        proxy.name = f"proxy_{proxy.server_port}"
        airflow.send(
            "POST", "/connections", connection_id=proxy.name, conn_type="ray", host=proxy.url, password=ray.token
        )
        yield proxy


def test_a_worker_is_killed_just_after_it_submits(light):
    light.start(worker_dies=True).assert_one_job_and_every_line_once(attempt=2)
    assert "Reattaching" in light.run.log("job", 2)


def test_the_triggerer_and_the_scheduler_restart(light, deployment):
    light.start()
    eventually(lambda: len(light.lines()) > 3, 60)
    deployment.stop("triggerer", "scheduler")
    deployment.start("triggerer", "scheduler")
    shown = len(light.lines())
    eventually(lambda: len(light.lines()) > shown, 120)
    light.assert_one_job_and_every_line_once()


def test_the_reply_to_a_submit_is_lost_and_then_ray_is_away_for_two_minutes(light, proxy):
    proxy.fate = lambda method, _: "lose the reply" if method == "POST" and not proxy.forwarded else None
    light.start(connection=proxy.name)
    assert proxy.forwarded[:2] == [("POST", "/api/jobs/")] * 2
    proxy.fate = lambda *_: "refuse"
    time.sleep(120)
    assert light.run.states()["job"] == "deferred"
    proxy.fate = lambda *_: None
    light.assert_one_job_and_every_line_once()


@pytest.mark.parametrize("ending", ["task failed", "run failed", "time limit", "run timeout", "task timeout"])
def test_however_a_task_ends_its_job_children_and_actors_go(light, airflow, ray, deployment, ending):
    dag = {"run timeout": "light_in_a_hurry", "task timeout": "light_with_a_timeout"}.get(ending, "light")
    light.start(dag, limit=25 if ending == "time limit" else 900)
    children = [each for each in deployment.processes("ray-head") if "holding" in " ".join(each.cmdline())]
    eventually(light.lines, 60)  # with no verdict in the DAG, only a running trigger stops the job
    if ending == "task failed":
        airflow.send("PATCH", f"{light.run.path}/taskInstances/job", new_state="failed")
    elif ending == "run failed":
        airflow.send("PATCH", light.run.path, state="failed")
    assert light.run.finish(90)["run"] == "failed"
    ray.assert_idle()
    assert children and not psutil.wait_procs(children, timeout=1)[1] and len(light.jobs()) == 1


def test_a_cleared_task_stops_its_job_and_really_runs_again(light, airflow):
    def clear():
        airflow.send(
            "POST", "/dags/light/clearTaskInstances", dag_run_id=light.run.run, dry_run=False, only_failed=False
        )

    (first,) = light.start().jobs()
    clear()
    eventually(
        lambda: {job["submission_id"]: job for job in light.jobs()}[first["submission_id"]]["status"] == "STOPPED", 30
    )
    eventually(lambda: len(light.jobs()) == 2, 60)
    light.wait_until_holding().end()
    clear()
    eventually(lambda: len(light.jobs()) == 3, 60)
    light.end()


def test_rays_head_restarts(light, deployment):
    light.start()
    deployment.stop("ray-worker", "ray-head")
    deployment.start("ray-head")
    deployment.start("ray-worker")
    eventually(lambda: light.run.get("/taskInstances/job")["try_number"] == 2, 120)
    light.wait_until_holding().assert_one_job_and_every_line_once(attempt=2)
    assert "Was its head restarted" in light.run.log("job")


def test_a_triggerer_stalls_beside_a_second_one(light, deployment):
    light.start()
    eventually(light.lines, 60)
    second = deployment.services["second-triggerer"] = copy.deepcopy(deployment.services["triggerer"])
    second["healthcheck"]["test"] += ["--allow-multiple", "--limit=10"]
    stalled = deployment.processes("triggerer")
    deployment.start("second-triggerer")
    try:
        for process in stalled:
            process.suspend()
        time.sleep(40)
        shown = len(light.lines())
        eventually(lambda: len(light.lines()) > shown, 60)
    finally:
        for process in stalled:
            process.resume()
    try:
        eventually(lambda: "invoking on_kill" in light.run.log("job"), 60)
        time.sleep(5)
        assert [job["status"] for job in light.jobs()] == ["RUNNING"]
        light.end()
    finally:
        deployment.stop("second-triggerer")
    assert len(light.jobs()) == 1


def test_the_connection_cannot_be_looked_up_when_the_job_succeeds(light, proxy, airflow):
    light.start(connection=proxy.name)
    eventually(light.lines, 60)
    airflow.http.delete(f"/api/v2/connections/{proxy.name}").raise_for_status()
    light.assert_one_job_and_every_line_once()


def test_a_gateway_limits_and_redirects_and_the_token_is_rotated(light, airflow, ray, deployment):
    with gateway_to(deployment.ports[8265], ray.token) as gateway:
        connection = {"connection_id": "gateway", "conn_type": "ray", "host": gateway.url}
        airflow.send("POST", "/connections", **connection, password=gateway.token)
        light.start(connection="gateway")
        eventually(light.lines, 60)
        gateway.answers += [429, 302]
        eventually(lambda: not gateway.answers, 30)
        gateway.token = "a-rotated-token"
        eventually(lambda: gateway.refused > 1, 30)
        airflow.send("PATCH", "/connections/gateway", **connection, password=gateway.token)
        light.assert_one_job_and_every_line_once()


def test_a_server_queues_and_after_its_node_is_lost_the_retrys_server_does(trigger, ray, deployment, tmp_path):
    def nothing_is_pending():
        return not [job for job in ray.jobs() if job["status"] == "PENDING"]

    def another_run(name):
        return GpuLease(deployment.folder / "shared/runs" / name).held(hand_on=False)

    with another_run("earlier") as lease:
        lease.wait(2, lambda: 2)
        run = trigger("light_server", until=str(tmp_path / "until"))
        eventually(lambda: run.states()["serve"] == "deferred" and "behind earlier" in run.log("serve"), 120)
        assert nothing_is_pending()
    eventually(lambda: run.states()["evaluate"] == "deferred" and "idling" in run.log("evaluate"), 120)

    with another_run("next") as lease, ThreadPoolExecutor() as pool:
        waiting = pool.submit(lease.wait, 2, lambda: 2)
        assert not wait([waiting], timeout=5).done  # the server keeps its place for as long as it runs
        for process in deployment.processes("ray-worker"):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        deployment.stop("ray-worker")
        try:
            eventually(lambda: run.get("/taskInstances/evaluate")["try_number"] == 2, 90)
        finally:
            deployment.start("ray-worker")
        assert "was lost" in run.log("evaluate")
        eventually(lambda: "behind next" in run.log("evaluate", 2), 120)
        assert nothing_is_pending()
    (tmp_path / "until").touch()
    assert set(run.finish(120).values()) == {"success"}, run.log("evaluate", 2)
    ray.assert_idle()


def test_a_server_ends_by_itself_when_airflow_is_gone(trigger, ray, deployment, tiny_model):
    assert trigger("abandoned_server", model=str(tiny_model)).finish(120)["run"] == "success"
    servers = [each for each in deployment.processes("ray-worker") if "vllm" in " ".join(each.cmdline()).lower()]
    deployment.stop(*AIRFLOW[1:])
    try:
        assert servers and not psutil.wait_procs(servers, timeout=90)[1]
        ray.assert_idle()
    finally:
        deployment.start(*AIRFLOW[1:])
