"""The private parts of Airflow and Ray that we use: each is in one module, and still works."""

import inspect
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace
from typing import get_args

import pytest

from tests.support.acquiring import on_cluster
from tests.support.command import ROOT
from trinity_ops import airflow_internals
from trinity_ops.cli.embedded.ray_nodes import ray_head, ray_worker
from trinity_ops.cluster import ray_internals

PACKAGE = ROOT / "plugins/trinity_ops"
PUBLIC_AIRFLOW = (
    r"sdk|sdk\.(?:exceptions|log)|triggers\.base|plugins_manager|dag_processing\.bundles\.base|providers\.[\w.]+"
)

ON_THE_CLUSTER = """
import json, os, ray
from trinity_ops.cluster.ray_internals import free_gpus_by_node
ray.init(address="auto")
seen = ray.get(ray.remote(lambda: os.environ.get("HANDED_ON")).remote())
print(json.dumps([seen, sorted(free_gpus_by_node().values())]))
"""


@pytest.mark.parametrize(
    ("private", "module"),
    [
        (rf"(?:from|import) airflow\.(?!(?:{PUBLIC_AIRFLOW})\s)|_AIRFLOW_", "airflow_internals.py"),
        (r"\bray\.(_|scripts|core|experimental)|RAY_JOB_CONFIG|__internal", "ray_internals.py"),
    ],
)
def test_only_one_module_uses_them(private, module):
    assert [path.name for path in PACKAGE.rglob("*.py") if re.search(private, path.read_text())] == [module]


def test_the_xcom_backend_takes_the_triggers_arguments():
    where = {"key": "k", "dag_id": "d", "task_id": "t", "run_id": "r", "map_index": -1}
    inspect.signature(airflow_internals.xcom_backend().get_one).bind(**where)
    assert inspect.signature(airflow_internals.xcom_backend().set).bind(**where, value=1).arguments["value"] == 1


@pytest.mark.parametrize(("map_index", "name"), [(-1, "t"), (3, "t_3")])
def test_a_trigger_can_ask_for_its_tasks_state(monkeypatch, map_index, name):
    from airflow.jobs.triggerer_job_runner import ToTriggerSupervisor
    from airflow.sdk.execution_time import comms, task_runner

    def send(message):
        assert type(message) in get_args(get_args(ToTriggerSupervisor)[0]) and message.map_index == map_index
        return comms.TaskStatesResult(task_states={"r": {name: "deferred"}})

    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", SimpleNamespace(send=send), raising=False)
    task = SimpleNamespace(dag_id="d", task_id="t", run_id="r", map_index=map_index)
    assert airflow_internals.task_state(task) == "deferred"


@pytest.mark.lengthy
def test_a_plain_process_finds_a_connection_in_a_database_that_it_made(tmp_path):
    def python(code):
        code = f"from trinity_ops.airflow_internals import *\n{code}"
        return subprocess.check_output([sys.executable, "-c", code], env=env, text=True)

    env = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    python("create_database()")
    subprocess.run(["airflow", "connections", "add", "mine", "--conn-uri=ray://the-head"], env=env, check=True)
    find = "from airflow.sdk import BaseHook; print(BaseHook.get_connection('mine').host)"
    assert python(f"read_connections_from_database(); {find}").endswith("the-head\n")


def test_gpus_are_counted_as_ray_does(monkeypatch):
    from ray._private.accelerators import NvidiaGPUAcceleratorManager

    monkeypatch.setattr(NvidiaGPUAcceleratorManager, "get_current_node_num_accelerators", staticmethod(lambda: 8))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert ray_internals.count_local_gpus() == 2


@pytest.mark.stack
def test_a_second_node_joins_on_loopback_with_its_free_gpus_and_the_drivers_variables(tmp_path):
    with (
        ray_head(tmp_path / "head.log", logical_gpus=1) as head,
        ray_worker(tmp_path / "worker.log", 2, head.address, head.token) as worker,
    ):
        worker.wait_until(lambda: head.count_nodes() == 2, 120)
        env = on_cluster(head) | ray_internals.environment_for_actors({"HANDED_ON": "yes"})
        printed = subprocess.check_output([sys.executable, "-c", ON_THE_CLUSTER], env=env, text=True, timeout=120)
    assert json.loads(printed.splitlines()[-1]) == ["yes", [1, 2]]
