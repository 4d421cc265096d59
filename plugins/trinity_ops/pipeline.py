"""The stages wired together as a benchmark's DAG, or as a task group."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, CronTriggerTimetable, Param, TaskGroup

from trinity_ops import operators
from trinity_ops.config.options import option_schemas
from trinity_ops.config.plan import check_benchmark
from trinity_ops.config.site import Site, load_site
from trinity_ops.evaluation.scores import BASE, TRAINED


def benchmark_dag(name: str) -> DAG:
    """`bench_<name>`, paused until someone switches it on."""
    site = load_site()
    benchmark = site.benchmark(name)
    check_benchmark(benchmark)
    cron = site.schedule_for(benchmark)
    # By default Airflow would run a tick that passed hours ago as soon as the DAG is unpaused.
    schedule = CronTriggerTimetable(cron, timezone="UTC", run_immediately=timedelta(minutes=5)) if cron else None
    with DAG(
        dag_id=f"bench_{benchmark.name}",
        description=benchmark.description,
        schedule=schedule,
        catchup=False,
        is_paused_upon_creation=True,
        max_active_runs=1,
        params=_trigger_form(),
        tags={"trinity-ops"},
    ) as dag:
        _add_stages(benchmark.name, site, use_conf=True)
    return dag


def benchmark_tasks(name: str, *, group_id: str | None = None, options: Mapping[str, Any] | None = None) -> TaskGroup:
    """The same pipeline as a task group, for a DAG of your own. `options` are templated, and its conf is not read."""
    site = load_site()
    benchmark = site.name_of(name)
    with TaskGroup(group_id or benchmark) as group:
        _add_stages(benchmark, site, options=options)
    return group


def _trigger_form() -> Any:
    """Every field may stay empty, which leaves it to the site file and the benchmark."""
    form = {}
    for name, schema in option_schemas().items():
        # With no type, a rate gets a plain text field. Airflow's number field drops the letter, and makes 1e-5 15.
        if (kind := schema.pop("type")) != "number":
            schema["type"] = [kind, "null"]
        schema["description_md"] = schema.pop("description")
        if "enum" in schema:
            schema["enum"] = [None, *schema["enum"]]
        form[name] = Param(None, **schema)
    return form


def _add_stages(benchmark: str, site: Site, **settings: Any) -> None:
    cluster: dict[str, Any] = {"ray_conn_id": site.ray_conn_id, "node_selector": site.node_selector}
    # Outputs stand in for values that exist only once the task has run, hence Any.
    run: Any = operators.TrinityConfigOperator(task_id="configure", benchmark=benchmark, **settings, **cluster).output
    job = cluster | {"run_dir": run["run_dir"]}

    trained: Any = operators.TrinityTrainOperator(
        task_id="train", time_limit=run["training_time_limit"], pool=site.training_pool, **job
    ).output
    merged: Any = operators.MergeCheckpointOperator(
        task_id="merge",
        checkpoint=trained["checkpoint"],
        out=run["trained_model"],
        dtype=run["merge_dtype"],
        base_model=run["base_model"],
        **job,
    ).output
    # A swap keeps the first model's config and tokenizer, so start on the folder that will be published.
    serve = operators.VllmServeOperator(
        task_id="serve",
        model=merged["model"],
        profile=run["profile"],
        dtype=run["serve_dtype"],
        max_model_len=run["max_model_len"],
        tp_size=run["tp_size"],
        vllm_arguments=run["vllm_arguments"],
        ray_conn_id=site.ray_conn_id,  # no selector: its GPUs decide where it runs
        run_dir=run["run_dir"],
    )
    server: Any = serve.output
    evaluate = operators.EvaluateOperator(
        task_id="evaluate",
        benchmark=run["run_dir"],
        server=server,
        weights={BASE: run["base_model"], TRAINED: merged["model"]},
        out=run["evaluation_dir"],
        **job,
    )
    stop = operators.VllmStopOperator(task_id="stop_server", server=server, ray_conn_id=site.ray_conn_id)
    analyze = operators.AnalyzeRolloutsOperator(task_id="analyze", path=run["run_dir"], **job)
    publish = operators.PublishArtifactsOperator(task_id="publish", **job)
    verdict = operators.VerdictOperator(task_id="verdict", benchmark=benchmark, aws_conn_id=site.aws_conn_id)

    evaluate >> stop.as_teardown(setups=serve) >> verdict
    evaluate >> analyze >> publish >> verdict
