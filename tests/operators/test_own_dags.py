"""Users' own DAGs, run by `airflow dags test`."""

import json
import os
import re
import subprocess

import pytest

from tests.support.command import ROOT
from tests.support.ports import free_ports
from trinity_ops.cli.embedded.ray_nodes import ray_head

pytestmark = pytest.mark.stack

WITH_TASK_GROUPS = """
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException
from trinity_ops.pipeline import benchmark_tasks

@task
def not_tonight():
    raise AirflowSkipException

with DAG("mine", schedule=None, params={"rate": "fast"}):
    benchmark_tasks("gsm8k")
    benchmark_tasks("countdown", options={"lr": "{{ params.rate }}"})
    not_tonight() >> benchmark_tasks("frozenlake")
"""


def run_dag(folder, source, dag_id, ray_url, token=None):
    (folder / "dags").mkdir()
    (folder / "dags/mine.py").write_text(source)
    (folder / "site.yaml").write_text(
        json.dumps({"run_root": str(folder / "runs"), "store": str(folder / "store"), "retries": 0})
    )
    env = os.environ | {
        "AIRFLOW_HOME": str(folder),
        "TRINITY_OPS_SITE": str(folder / "site.yaml"),
        "AIRFLOW_CONN_RAY_DEFAULT": json.dumps(
            {"conn_type": "ray", "host": ray_url, "password": token, "extra": {"outage_seconds": 1}}
        ),
    }
    subprocess.run(["airflow", "db", "migrate"], env=env, capture_output=True, check=True)
    command = ["airflow", "dags", "test", dag_id, "--conf", '{"not_an_option": 1}']
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)


def test_each_task_group_records_its_own_verdict_even_with_ray_down(tmp_path):
    assert run_dag(tmp_path, WITH_TASK_GROUPS, "mine", f"http://127.0.0.1:{free_ports(1)[0]}").returncode == 1
    summaries = [json.loads(path.read_text()) for path in tmp_path.glob("store/*/*/summary.json")]
    headlines = {summary["benchmark"]: summary["verdict"]["headline"] for summary in summaries}
    assert headlines.keys() == {"gsm8k", "countdown"}
    assert headlines["gsm8k"].startswith("gsm8k.configure failed: Cannot reach Ray")
    assert re.match("countdown.configure failed: .*lr: .*'fast'", headlines["countdown"])


@pytest.mark.slow
def test_the_manuals_example_runs(tmp_path):
    page = (ROOT / "docs/reference/airflow.md").read_text()
    source = re.search(r"```python\n([^`]*score_a_model[^`]*)```", page)[1]
    with ray_head(tmp_path / "ray.log", logical_gpus=1) as head:
        done = run_dag(tmp_path, source.replace("/shared", str(tmp_path)), "score_a_model", head.url, head.token)
    assert done.returncode == 0, done.stdout
    assert json.loads((tmp_path / "scores/scores.json").read_text())["models"]["model"]["overall"]["tasks"] == 100
