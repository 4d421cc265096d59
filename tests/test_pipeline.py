import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG
from airflow.sdk.api.datamodels._generated import DagRunType
from airflow.sdk.exceptions import ParamValidationError
from airflow.sdk.providers_manager_runtime import ProvidersManagerTaskRuntime
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction

from trinity_ops import operators, shipped
from trinity_ops.config.options import Options
from trinity_ops.pipeline import benchmark_tasks


@pytest.fixture(scope="module")
def dag():
    bag = DagBag(shipped.DAGS)
    assert bag.import_errors == {}
    return bag.dags["bench_countdown"]


def test_the_dag_uses_nine_operators_in_order(dag):
    assert len({type(task).__name__ for task in dag.tasks} & set(operators.__all__)) == 9
    order = ["configure", "train", "merge", "evaluate", "analyze", "publish", "verdict"]
    assert "merge" not in dag.get_task("serve").upstream_task_ids
    for earlier, later in [*pairwise(order), ("train", "serve"), ("serve", "evaluate")]:
        assert earlier in dag.get_task(later).upstream_task_ids
    assert dag.get_task("serve").is_setup and dag.get_task("stop_server").is_teardown
    assert dag.get_task("verdict").is_teardown and dag.get_task("verdict").on_failure_fail_dagrun
    assert [task.task_id for task in dag.leaves] == ["verdict"]
    assert dag.dagrun_timeout is None
    assert set(DagRunType) - dag.allowed_run_types == {DagRunType.BACKFILL}


def test_neither_installing_nor_unpausing_starts_a_run(dag):
    assert dag.is_paused_upon_creation and not dag.catchup
    restriction = TimeRestriction(earliest=dag.start_date, latest=None, catchup=dag.catchup)
    first = coerce_to_core_timetable(dag.timetable).next_dagrun_info(
        last_automated_data_interval=None, restriction=restriction
    )
    assert timedelta(minutes=-6) < first.run_after - datetime.now(UTC) <= timedelta(days=1)


def test_the_form_has_every_option_and_needs_none(dag):
    assert dag.params.validate() == dict.fromkeys(Options.model_fields)
    assert dag.params.get_param("lr").resolve(1e-5) == 1e-5
    for name in ("lr", "total_steps", "seed", "eval_top_k"):  # so that 1e-5 and 1e3 can be typed
        assert "type" not in dag.params.get_param(name).schema
    with pytest.raises(ParamValidationError):
        dag.params.get_param("profile").resolve("tpu")


def test_each_benchmark_has_its_schedule(tmp_path, monkeypatch):
    def schedules():
        return {name: getattr(dag.timetable, "expression", None) for name, dag in DagBag(shipped.DAGS).dags.items()}

    assert schedules() == {
        "analyze_rollouts": None,
        "eval_checkpoint": None,
        "experiment": None,
        "bisect": None,
        "trial": None,
        "nightly_digest": "0 8 * * *",
        "bench_alfworld": None,
        "bench_countdown": "0 1 * * *",
        "bench_frozen_lake": "0 2 * * *",
        "bench_gsm8k": "0 0 * * *",
        "bench_guru_math": "0 6 * * 6",
    }
    (tmp_path / "site.yaml").write_text("benchmarks: {alfworld: {options: {model_path: /models/sft}}}")
    monkeypatch.setenv("TRINITY_OPS_SITE", str(tmp_path / "site.yaml"))
    assert schedules()["bench_alfworld"] == "0 3 * * *"


def test_the_pipeline_is_a_task_group_too(dag):
    with DAG("mine", schedule=None) as mine:
        benchmark_tasks("gsm8k", options={"lr": "{{ params.rate }}"}) >> benchmark_tasks("gsm8k", group_id="again")
    assert set(mine.task_ids) == {f"{group}.{task}" for group in ("gsm8k", "again") for task in dag.task_ids}
    assert mine.get_task("again.configure").upstream_task_ids == {"gsm8k.verdict"}
    assert dag.get_task("configure").use_conf and not mine.get_task("gsm8k.configure").use_conf


@pytest.mark.lengthy
def test_airflow_finds_the_connection_type_and_the_plugin():
    assert ProvidersManagerTaskRuntime().hooks["ray"].hook_class_name == "trinity_ops.hooks.ray.RayHook"
    assert "trinity_ops" in subprocess.run(["airflow", "plugins"], capture_output=True, text=True, check=True).stdout


@pytest.mark.lengthy
def test_parsing_imports_nothing_heavy():
    code = f"import runpy, sys; runpy.run_path({str(shipped.DAGS / 'bench_countdown.py')!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "trinity_ops.pipeline" in loaded
    assert not {"ray", "torch", "trinity", "boto3", "datasets", "scipy", "matplotlib"}.intersection(loaded)
