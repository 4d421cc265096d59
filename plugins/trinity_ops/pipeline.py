"""The stages wired together: as the shipped DAGs, or as a task group."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Context, CronTriggerTimetable, Param, TaskGroup

from trinity_ops import operators
from trinity_ops.config.checkpoint_options import SHARED_OPTIONS, CheckpointOptions
from trinity_ops.config.names import (
    BISECT_DAG,
    CHECKPOINT_RUNS,
    DIGEST_DAG,
    EXPERIMENT_DAG,
    PLAN_TASK,
    ROLLOUT_RUNS,
    TRIAL_DAG,
    TRIALS_TASK,
    dag_id_of,
)
from trinity_ops.config.options import Options, RolloutOptions
from trinity_ops.config.planning import check_benchmark
from trinity_ops.config.server_settings import IDLE_SERVER_HOURS
from trinity_ops.config.site import Site, load_site
from trinity_ops.config.study_options import BisectOptions, ExperimentOptions
from trinity_ops.operators import studies
from trinity_ops.operators.forms import trigger_form
from trinity_ops.operators.stages import AnalyzeConfOperator
from trinity_ops.operators.trials import TrialConfigOperator

# A backfill would record today's code under earlier dates.
_ALL_BUT_BACKFILLS = ("scheduled", "manual", "operator_triggered", "asset_triggered", "asset_materialization")


def benchmark_dag(name: str) -> DAG:
    """Return the DAG `bench_<name>`, which is paused until someone switches it on."""
    site = load_site()
    benchmark = site.benchmark(name)
    check_benchmark(benchmark)
    cron, form = site.schedule_for(benchmark), trigger_form(Options)
    limits: dict[str, Any] = {"max_active_runs": 1, "allowed_run_types": _ALL_BUT_BACKFILLS}
    with _dag(dag_id_of(benchmark.name), benchmark.description, cron, form=form, **limits) as dag:
        _add_training(benchmark.name, site, _configure(benchmark.name, site, use_conf=True))
    return dag


def experiment_dag() -> DAG:
    site, form = load_site(), trigger_form(ExperimentOptions) | trigger_form(Options)
    with _dag(EXPERIMENT_DAG, "Compare settings or commits, with the same seeds.", form=form, paused=False) as dag:
        plan = studies.PlanExperimentOperator(task_id=PLAN_TASK, **_on_cluster(site))
        plan >> studies.ExperimentOperator(task_id=TRIALS_TASK, **_retrying(site))
    return dag


def bisect_dag() -> DAG:
    shared = Options.model_fields.keys() - BisectOptions.model_fields.keys()
    site, form = load_site(), trigger_form(BisectOptions) | trigger_form(Options, shared)
    with _dag(BISECT_DAG, "Find the commit behind a regression.", form=form, paused=False) as dag:
        plan = studies.PlanBisectionOperator(task_id=PLAN_TASK, **_on_cluster(site))
        plan >> studies.BisectionOperator(task_id=TRIALS_TASK, **_retrying(site))
    return dag


def trial_dag() -> DAG:
    """Return the DAG that experiments, bisections and reruns start for each of their runs."""
    site, benchmark = load_site(), "{{ dag_run.conf.get('benchmark', '') }}"
    # Where a pool has one slot, a night that is due gets it first.
    settings: dict[str, Any] = {"max_active_runs": 128, "default_args": {"priority_weight": -1}}
    with _dag(TRIAL_DAG, "One run of an experiment or a bisection.", paused=False, **settings) as dag:
        configure = TrialConfigOperator(task_id="configure", benchmark=benchmark, **_on_cluster(site))
        _add_training(benchmark, site, configure)
    return dag


def checkpoint_dag() -> DAG:
    site, form = load_site(), trigger_form(CheckpointOptions) | trigger_form(Options, SHARED_OPTIONS)
    with _dag(CHECKPOINT_RUNS, "Score a checkpoint, or several steps of one run.", form=form, paused=False) as dag:
        run: Any = operators.PrepareCheckpointOperator(task_id="prepare", use_conf=True, **_on_cluster(site)).output
        _add_evaluation(CHECKPOINT_RUNS, site, run)
    return dag


def rollouts_dag() -> DAG:
    site, form = load_site(), trigger_form(RolloutOptions)
    with _dag(ROLLOUT_RUNS, "Analyse rollout dumps, and publish the page.", form=form, paused=False) as dag:
        analyze = AnalyzeConfOperator(task_id="analyze", path="", publish=True, **_on_cluster(site))
        analyze >> _verdict(ROLLOUT_RUNS, site)
    return dag


def digest_dag(notifiers: Sequence[Callable[[Context], None]] = ()) -> DAG:
    site = load_site()
    with _dag(DIGEST_DAG, "One line for each scheduled benchmark.", site.digest.schedule) as dag:
        operators.DigestOperator(task_id="digest", notifiers=notifiers, **_retrying(site))
    return dag


class _PipelineGroup(TaskGroup):
    def get_leaves(self) -> Generator[Any, None, None]:
        """Have later tasks follow the verdict. Airflow would pass over it, because it is a teardown."""
        yield self.get_child_by_label("verdict")


def benchmark_tasks(name: str, *, group_id: str | None = None, options: Mapping[str, Any] | None = None) -> TaskGroup:
    """Return the pipeline as a task group for a DAG of your own. `options` are templated, and no conf is read."""
    site = load_site()
    benchmark = site.name_of(name)
    with _PipelineGroup(group_id or benchmark) as group:
        _add_training(benchmark, site, _configure(benchmark, site, options=options))
    return group


@contextmanager
def _dag(
    dag_id: str,
    description: str,
    cron: str | None = None,
    *,
    form: dict[str, Param] | None = None,
    paused: bool = True,
    **settings: Any,
) -> Iterator[DAG]:
    # By default Airflow would run a tick that passed hours ago as soon as the DAG is unpaused.
    schedule = CronTriggerTimetable(cron, timezone="UTC", run_immediately=timedelta(minutes=5)) if cron else None
    settings |= {"catchup": False, "is_paused_upon_creation": paused, "tags": {"trinity-ops"}}
    with DAG(dag_id=dag_id, description=description, schedule=schedule, **settings) as dag:
        yield dag
    dag.params.update(form or {})  # last, or Airflow would copy the form into every task, several times over


def _retrying(site: Site) -> dict[str, Any]:
    return {"retries": site.retries, "retry_delay": timedelta(seconds=site.retry_delay_seconds)}


def _on_cluster(site: Site) -> dict[str, Any]:
    return {"ray_conn_id": site.ray_conn_id, "node_selector": site.node_selector, **_retrying(site)}


def _in_run(site: Site, run: Any) -> dict[str, Any]:
    return _on_cluster(site) | {"run_dir": run["run_dir"]}


def _configure(benchmark: str, site: Site, **settings: Any) -> operators.TrinityConfigOperator:
    return operators.TrinityConfigOperator(task_id="configure", benchmark=benchmark, **settings, **_on_cluster(site))


def _add_training(benchmark: str, site: Site, configure: operators.TrinityConfigOperator) -> None:
    run: Any = configure.output  # outputs stand in for values that exist only once the task has run, hence Any
    job = _in_run(site, run)
    train = operators.TrinityTrainOperator(
        task_id="train", time_limit=run["training_time_limit"], pool=site.training_pool, **job
    )
    merge = operators.MergeCheckpointOperator(task_id="merge", checkpoint=run["run_dir"], **job)
    serve, evaluate = _add_evaluation(benchmark, site, run)
    train >> [merge, serve]  # the server starts on the base model meanwhile
    merge >> evaluate


def _add_evaluation(name: str, site: Site, run: Any) -> tuple[operators.VllmServeOperator, operators.EvaluateOperator]:
    """Add the tasks from `serve` to `verdict`, and return the first two."""
    job = _in_run(site, run)
    anywhere: dict[str, Any] = job | {"node_selector": None}  # their GPUs decide where the replicas run
    serve = operators.VllmServeOperator(
        task_id="serve",
        model=run["run_dir"],
        start_on_base=True,
        idle_limit=IDLE_SERVER_HOURS * 3600,
        time_limit=run["serving_time_limit"],
        **anywhere,
    )
    server: Any = serve.output
    evaluate = operators.EvaluateOperator(
        task_id="evaluate",
        benchmark=run["run_dir"],
        server=server,
        run_weights=True,
        time_limit=run["evaluation_time_limit"],
        **job,
    )
    stop = operators.VllmStopOperator(
        task_id="stop_server", server=server, ray_conn_id=site.ray_conn_id, **_retrying(site)
    )
    analyze = operators.AnalyzeRolloutsOperator(task_id="analyze", path=run["run_dir"], **job)
    is_trial = serve.dag_id == TRIAL_DAG  # what waits for a published run must not act on an experiment's
    assets = [] if is_trial else [operators.published_runs(), operators.published_runs(name)]
    has_reruns = site.reruns and not is_trial and name != CHECKPOINT_RUNS
    publish = operators.PublishArtifactsOperator(task_id="publish", outlets=[] if has_reruns else assets, **job)
    analyze >> publish
    if has_reruns:  # the night is in the store meanwhile, and its asset has an event once its verdict is final
        rerun = publish >> studies.RerunOperator(task_id="rerun", benchmark=name, **_retrying(site))
        publish = operators.PublishArtifactsOperator(task_id="publish_again", outlets=assets, **job)
        rerun >> publish
    verdict = _verdict(name, site)

    evaluate >> stop.as_teardown(setups=serve) >> verdict
    evaluate >> analyze
    publish >> verdict
    return serve, evaluate


def _verdict(name: str, site: Site) -> operators.VerdictOperator:
    verdict = operators.VerdictOperator(
        task_id="verdict", benchmark=name, aws_conn_id=site.aws_conn_id, **_retrying(site)
    )
    # Marking a run as failed skips all tasks but teardowns. With its last task skipped, the run would end green.
    verdict.as_teardown(on_failure_fail_dagrun=True)
    return verdict
