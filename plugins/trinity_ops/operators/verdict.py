"""The last task. It runs on the Airflow worker, so that a night when Ray is down is still recorded."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.cluster.jobs import RayJobs
from trinity_ops.config.benchmark import name_of
from trinity_ops.config.names import CAUSE, CODE, OUTCOME, TAGS, TEXT
from trinity_ops.config.run_plan import RunTags
from trinity_ops.config.site import load_site
from trinity_ops.hooks.ray import RayHook
from trinity_ops.hooks.store import airflow_store
from trinity_ops.operators.base import (
    RayJobOperator,
    job_metadata,
    origin_of,
    purpose_of,
    refuse_backfill,
    reporting_cause,
    run_id_of,
)
from trinity_ops.operators.links import ReportLink, report_url

if TYPE_CHECKING:
    from trinity_ops.stages.publish.outcome import Failure

States = dict[str, str | None]  # by task id


class VerdictOperator(BaseOperator):
    """Report the published verdict, or store `broken` if none was. `regressed` and `broken` fail the task.

    Put it in the same task group as the `TrinityConfigOperator`, from which the run's name follows. Make it a
    teardown with `on_failure_fail_dagrun`, so that it also runs when the DAG run is marked as failed. It first stops
    any job that the group's tasks left on the cluster.

    :param benchmark: the benchmark's name, or `eval_checkpoint` or `analyze_rollouts`.
    :param store: a folder or `s3://bucket/prefix`. Default: the site file's.
    :param aws_conn_id: Airflow's own credentials for the bucket.
    """

    template_fields: Sequence[str] = ("benchmark", "store")
    ui_color = "#dcfce7"
    operator_extra_links = (ReportLink(),)
    report_url = ""

    def __init__(
        self, *, benchmark: str, store: str | None = None, aws_conn_id: str = "aws_default", **kwargs: Any
    ) -> None:
        kwargs.setdefault("trigger_rule", TriggerRule.ALL_DONE)
        kwargs.setdefault("multiple_outputs", True)
        super().__init__(**kwargs)
        self.benchmark = benchmark
        self.store = store
        self.aws_conn_id = aws_conn_id

    def execute(self, context: Context) -> dict[str, Any]:
        from trinity_ops.records.summary import Origin
        from trinity_ops.reports.run_text import describe_run, verdict_as_json
        from trinity_ops.stages.publish.outcome import record_outcome  # not while parsing the DAG
        from trinity_ops.store.manifest import REPORT
        from trinity_ops.store.stored_run import StoredRun

        states = self._upstream_states(context)
        self._stop_abandoned_jobs(context, states)
        failure = self._first_failure(context, states)
        map_index = self._map_index(context, failure.stage) if failure else -1
        origin = Origin(**origin_of(context), map_index=map_index)
        with reporting_cause(context):
            refuse_backfill(context)  # a `broken` night in the past would be as false
            try:
                store = airflow_store(self.store or load_site().require("store"), self.aws_conn_id)
                benchmark = self._published_name()
                stored = StoredRun(store, benchmark, run_id_of(context, benchmark))
                summary = record_outcome(stored, failure, origin, self._tags(context))
            except (OpsError, OSError) as error:  # trouble with the store must not hide the first cause
                kind = Transient if isinstance(error, Transient) else OpsError
                raise kind(f"{failure.headline} Also: {error}" if failure else str(error)) from None
            self.report_url, lines = report_url(benchmark, stored.run), describe_run(summary, stored.locate(REPORT))
            context["ti"].xcom_push(key=OUTCOME, value=verdict_as_json(summary, stored.locate()))
            if summary.results:
                context["ti"].xcom_push(key=TEXT, value=lines)
                for line in filter(None, lines):
                    self.log.info("%s", line)
            if summary.verdict.status in ("broken", "regressed"):
                raise OpsError(lines[0])
        verdict = summary.verdict.model_dump(include={"status", "headline", "stage"})
        return {"run": summary.run, "location": stored.locate(), **verdict}

    def _stop_abandoned_jobs(self, context: Context, states: States) -> None:
        """Stop the jobs of tasks that ended without their result.

        Airflow tells only a running trigger that its task was ended. None runs just after a task defers, between its
        tries, or while the triggerer is down, and the job would then hold its GPUs until its time limit.
        """
        by_connection = defaultdict(list)
        for task_id in self._upstream_in_own_group():
            task, has_ended = self.dag.get_task(task_id), states[task_id] in ("failed", "skipped", "success")
            if isinstance(task, RayJobOperator) and has_ended and not self._pull(context, task_id, "job_id"):
                by_connection[task.ray_conn_id].append(job_metadata(context, task_id))
        for ray_conn_id, wanted in by_connection.items():
            try:
                RayHook(ray_conn_id).run(partial(RayJobs.stop_all_with, wanted=wanted), patient=False)
            except OpsError as error:  # Ray may be why the run broke, which must still be recorded
                self.log.warning("Could not make sure that the run's Ray jobs have ended: %s", error)

    def _published_name(self) -> str:
        """Return the benchmark's folder in the store, even if the site file is broken or no longer lists it."""
        with suppress(OpsError):
            return load_site().name_of(self.benchmark)
        return name_of(Path(self.benchmark))

    def _tags(self, context: Context) -> RunTags:
        """Return what the pipeline's first task was told, if it got as far as a plan."""
        own = self._upstream_in_own_group()
        if not (own and (told := self._pull(context, own[0], TAGS))):
            return RunTags(purpose=purpose_of(context))
        pinned = self._pull(context, own[0], CODE)
        return RunTags(**(told | {"code": pinned} if pinned else told))

    def _map_index(self, context: Context, task_id: str) -> int:
        """Return which instance of a task belongs to this pipeline, or -1 for a task outside a mapped group."""
        is_mapped = self.dag.get_task(task_id).get_closest_mapped_task_group() is not None
        map_index = context["ti"].map_index
        return map_index if is_mapped and map_index is not None else -1

    def _pull(self, context: Context, task_id: str, key: str) -> Any:
        return context["ti"].xcom_pull(task_ids=task_id, key=key, map_indexes=self._map_index(context, task_id))

    def _upstream_states(self, context: Context) -> States:
        if not (task_ids := self._upstream()):
            return {}
        task = context["ti"]
        states = task.get_task_states(dag_id=task.dag_id, run_ids=[task.run_id], task_ids=task_ids)[task.run_id]
        # Airflow adds a mapped task's index to its id.
        return {each: states.get(each, states.get(f"{each}_{self._map_index(context, each)}")) for each in task_ids}

    def _upstream(self) -> list[str]:
        """Return the ids of all tasks before this one, earliest first."""
        ancestors = {task.task_id: task.get_flat_relative_ids(upstream=True) for task in self.dag.tasks}
        return sorted(ancestors[self.task_id], key=lambda task_id: len(ancestors[task_id]))

    def _upstream_in_own_group(self) -> list[str]:
        group = self.task_id.rpartition(".")[0]
        return [task_id for task_id in self._upstream() if task_id.rpartition(".")[0] == group]

    def _first_failure(self, context: Context, states: States) -> "Failure | None":
        from trinity_ops.stages.publish.outcome import Failure

        upstream, own = self._upstream(), self._upstream_in_own_group()
        skipped = [task_id for task_id in own if states.get(task_id) == "skipped"]
        # Tasks before this pipeline's own group count only if they kept it from running.
        never_began = not own or states.get(own[0]) in ("upstream_failed", "skipped")
        failed = [task_id for task_id in (upstream if never_began else own) if states.get(task_id) == "failed"]
        if never_began and skipped and own != upstream and not failed:
            raise AirflowSkipException("The benchmark was skipped.")
        # A failure leaves the later stages `upstream_failed`. Only marking the whole run leaves them skipped.
        if stopped := [task_id for task_id in skipped if not self.dag.get_task(task_id).is_teardown]:
            return Failure((failed or stopped)[0], "The DAG run was ended by hand.", was_stopped=True)
        if failed:
            cause = self._pull(context, failed[0], CAUSE)
            return Failure(failed[0], cause or "It was marked as failed, or its worker died. See its log in Airflow.")
        return None
