"""The base operator, the trigger and the hook against real Ray, with light jobs."""

import asyncio
import copy
import json
import os
import time
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import TaskDeferred

from tests.support.command import eventually
from trinity_ops.base.errors import OpsError
from trinity_ops.cli.embedded.ray_nodes import ray_head
from trinity_ops.cluster.answers import own_version
from trinity_ops.cluster.jobs import RayJobs
from trinity_ops.cluster.leases import CLUSTER_VARIABLE, GpuLease, live_tickets
from trinity_ops.hooks.ray import RayHook
from trinity_ops.operators import AnalyzeRolloutsOperator, EvaluateOperator, VerdictOperator, VllmServeOperator
from trinity_ops.records.episode import Episode
from trinity_ops.store.folder import FolderStore
from trinity_ops.triggers.ray_job import RayJobTrigger

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with ray_head(tmp_path_factory.mktemp("ray") / "ray.log", logical_gpus=1) as head:
        yield head


@pytest.fixture(autouse=True)
def connections(head, monkeypatch):
    for name, token in (("DEFAULT", head.token), ("WRONG", "guess"), ("NONE", None)):
        monkeypatch.setenv(
            f"AIRFLOW_CONN_RAY_{name}", json.dumps({"conn_type": "ray", "host": head.url, "password": token})
        )


class State(dict):
    set, delete = dict.__setitem__, dict.__delitem__


@pytest.fixture
def context():
    return {
        "task_state_store": State(),
        "dag_run": SimpleNamespace(run_after=datetime.now(UTC), run_type="manual"),
        "ti": SimpleNamespace(
            xcom_push=lambda **_: None, dag_id="test", run_id="one", task_id="t", map_index=-1, max_tries=2
        ),
    }


def analyze(path, **more):
    return AnalyzeRolloutsOperator(task_id="analyze", path=str(path), dag=DAG("test", schedule=None), **more)


def defer(operator, context):
    with pytest.raises(TaskDeferred) as deferred:
        operator.execute(context)
    return RayJobTrigger(**deferred.value.trigger.serialize()[1])


def fire(trigger):
    async def events():
        return [event.payload async for event in trigger.run()]

    (event,) = asyncio.run(events())
    return event


def job(job_id):
    return RayHook().run(lambda jobs: jobs.job(job_id))


@pytest.fixture
def endless(tmp_path):
    """Reading this never returns."""
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def test_only_the_token_opens_ray():
    assert RayHook().test_connection()[0]
    for name in ("ray_wrong", "ray_none"):
        works, message = RayHook(name).test_connection()
        assert not works and "refused the token" in message


def test_a_path_stays_text_and_a_finished_task_runs_anew_only_when_cleared(tmp_path, context):
    path = tmp_path / 'it\'s "a" $(touch x) ${HOME} ; --json.jsonl'
    path.write_bytes(Episode(taskset="t", task=0, success=True, turns=2).line())
    operator = analyze(path)
    first = defer(operator, context)
    assert operator.execute_complete(context, fire(first))["turns"] == {"success": {"2": 1}, "failure": {}}
    assert defer(operator, context).job_id == first.job_id  # its worker died before it could report the success
    context["ti"].max_tries += 1
    assert defer(operator, context).job_id != first.job_id


def test_finished_work_survives_a_failed_lookup_and_a_clear_unless_its_input_changed(tmp_path, context, monkeypatch):
    (path := tmp_path / "dump.jsonl").write_bytes(Episode(taskset="t", task=0, success=True, turns=2).line())
    operator = analyze(path)
    AnalyzeRolloutsOperator(task_id="before", path="", dag=operator.dag) >> operator
    context["ti"].xcom_pull = lambda **_: "upstream job"
    event = fire(defer(operator, context))
    context["ti"].max_tries += 1
    assert defer(operator, context).job_id == event["job_id"]
    uncollected = copy.deepcopy(context["task_state_store"])
    with monkeypatch.context() as patch:
        patch.delenv("AIRFLOW_CONN_RAY_DEFAULT")
        assert operator.execute_complete(context, event)["job_id"] == event["job_id"]
    context["task_state_store"], context["ti"].xcom_pull = uncollected, lambda **_: "a newer upstream job"
    context["ti"].max_tries += 1
    assert defer(operator, context).job_id != event["job_id"]


def test_a_failed_job_fails_the_task_with_its_cause(tmp_path, context):
    operator = analyze(tmp_path / "missing.jsonl")
    with pytest.raises(OpsError, match=r"no file or folder.*missing\.jsonl"):
        operator.execute_complete(context, fire(defer(operator, context)))


def test_a_retry_reattaches_and_a_kill_stops_the_job(endless, context):
    trigger = defer(analyze(endless), context)
    assert defer(analyze(endless), context).job_id == trigger.job_id
    asyncio.run(trigger.on_kill())
    assert job(trigger.job_id).status == "STOPPED"
    again = defer(analyze(endless), context)
    assert again.job_id != trigger.job_id
    asyncio.run(again.on_kill())


def test_the_verdict_stops_only_the_jobs_that_its_own_tasks_abandoned(endless, context, tmp_path):
    FolderStore(store := tmp_path / "store").check()
    states = {"failed": "failed", "between_tries": "skipped", "marked": "success"}
    states |= {"waiting": "deferred", "server": "success", "ray_is_down": "failed"}
    with DAG("test", schedule=None):
        tasks = {name: AnalyzeRolloutsOperator(task_id=name, path=str(endless)) for name in states}
        verdict = list(tasks.values()) >> VerdictOperator(task_id="verdict", benchmark="x", store=str(store))

    def submit(name, **other):
        instance = SimpleNamespace(**vars(context["ti"]) | other)
        return defer(tasks[name], context | {"task_state_store": State(), "ti": instance}).job_id

    abandoned = [submit(name) for name in ("failed", "between_tries", "marked")]
    wanted = [submit("waiting"), submit("server"), submit("failed", run_id="two"), submit("failed", map_index=0)]
    tasks["ray_is_down"].ray_conn_id = "ray_wrong"
    context["ti"].get_task_states = lambda **_: {"one": states}
    context["ti"].xcom_pull = lambda task_ids, key, **_: wanted[1] if (task_ids, key) == ("server", "job_id") else None
    with pytest.raises(OpsError, match="stopped during"):
        verdict.execute(context)
    assert [job(each).ended for each in abandoned + wanted] == [True] * 3 + [False] * 4
    for each in wanted:
        RayHook().run(partial(RayJobs.stop, job_id=each))


def test_a_cleared_task_does_not_reattach(endless, context):
    first = defer(analyze(endless), context)
    context["ti"].max_tries += 1
    again = defer(analyze(endless), context)
    assert again.job_id != first.job_id and job(first.job_id).status == "STOPPED"
    asyncio.run(again.on_kill())


def test_the_job_keeps_its_own_time_limit(endless, context):
    assert "past its time limit of 1 s" in fire(defer(analyze(endless, time_limit=1), context))["error"]


def test_the_trigger_stops_a_job_at_the_deadline(endless, context):
    trigger = defer(analyze(endless), context)
    trigger.deadline = time.time() + 2
    assert "time limit" in fire(trigger)["error"]
    assert job(trigger.job_id).status == "STOPPED"


def test_the_trigger_waits_for_the_worker_that_deferred_to_exit():
    started = time.monotonic()
    assert "no longer knows" in fire(RayJobTrigger("unknown", "ray_default", "x", time.time() + 60))["error"]
    assert time.monotonic() - started >= 3


def test_exiting_with_zero_is_not_success_and_a_repeated_submit_is_one_job():
    for _ in range(2):
        RayHook().run(lambda jobs: jobs.submit("silent", "echo bye"))
    assert "SUCCEEDED with no result" in fire(RayJobTrigger("silent", "ray_default", "x", time.time() + 60))["error"]


def test_only_the_jobs_with_that_metadata_are_stopped():
    hook, jobs_by_run = (
        RayHook(),
        {"mine": {"run_after": "1", "task_id": "a"}, "other": {"run_after": "2"}, "bare": None},
    )
    for name, metadata in jobs_by_run.items():
        hook.run(partial(RayJobs.submit, job_id=name, command="sleep 120", metadata=metadata))
    hook.run(lambda jobs: jobs.stop_all_with([{"run_after": "1"}, {"run_after": "2", "task_id": "a"}]))
    assert [job(name).ended for name in jobs_by_run] == [True, False, False]
    for name in jobs_by_run:
        hook.run(partial(RayJobs.stop, job_id=name))


def test_evaluation_goes_to_the_servers_node(context):
    hook = RayHook()
    hook.run(lambda jobs: jobs.submit("server", "sleep 120"))
    node = eventually(lambda: job("server").node_id, 60)
    replica = {"base_url": "u", "model": "m", "node_id": node}
    server = replica | {"job_id": "server", "replicas": [replica]}
    operator = EvaluateOperator(task_id="e", benchmark="no/run", server=server, dag=DAG("test", schedule=None))
    trigger = defer(operator, context)
    assert "not a configured run" in fire(trigger)["error"] and job(trigger.job_id).node_id == node
    hook.run(lambda jobs: jobs.stop("server"))


def test_a_lone_server_queues_and_so_does_that_of_a_retry(head, tmp_path, context, monkeypatch):
    def says(trigger, text):
        return text in " ".join(hook.run(lambda jobs: jobs.log(trigger.job_id)).lines)

    (tmp_path / "site.yaml").write_text(f"run_root: {tmp_path}")
    monkeypatch.setenv("TRINITY_OPS_SITE", str(tmp_path / "site.yaml"))
    monkeypatch.setenv(CLUSTER_VARIABLE, f"embedded-{head.address[1]}")
    hook, dag = RayHook(), DAG("test", schedule=None)
    serve = VllmServeOperator(task_id="serve", model="/no/model", dag=dag)
    squats = "import ray, time; ray.get(ray.util.placement_group([{'GPU': 1}]).ready()); print('held'); time.sleep(120)"
    hook.run(lambda jobs: jobs.submit("squatter", f'python -u -c "{squats}"'))
    eventually(lambda: "held" in hook.run(lambda jobs: jobs.log("squatter")).lines, 60)
    with GpuLease(tmp_path / "earlier").held(hand_on=False) as lease:
        lease.wait(1, lambda: 1)
        waiting = defer(serve, context)
        eventually(lambda: says(waiting, "Waiting for the GPUs, behind earlier"), 60)
    eventually(lambda: says(waiting, "other jobs must free 1 x 1"), 60)
    assert waiting.deadline > time.time() + 54 * 3600 and defer(serve, context).job_id == waiting.job_id
    hook.run(lambda jobs: jobs.stop("squatter"))
    assert "no model folder" in fire(waiting)["error"]
    assert live_tickets(lease.ticket_file.parent) == {}

    server = {"job_id": "gone", "request": serve.job(context)._asdict()}
    again = defer(EvaluateOperator(task_id="evaluate", benchmark="no/run", server=server, dag=dag), context)
    assert again.job_id != waiting.job_id and "/no/model" in job(again.job_id).entrypoint
    asyncio.run(again.on_kill())


def test_another_version_on_the_cluster_is_named(tmp_path, context, monkeypatch):
    monkeypatch.setattr("trinity_ops.cluster.jobs.own_version", lambda: "9.9.9")
    monkeypatch.setattr(AnalyzeRolloutsOperator, "arguments", lambda *_: ["--a-flag-of-the-future"])
    event = fire(defer(analyze(tmp_path), context))
    assert (
        f"Airflow has trinity-ops 9.9.9, and the Ray node {os.uname().nodename} has {own_version()}" in event["error"]
    )
    assert not event["transient"]
