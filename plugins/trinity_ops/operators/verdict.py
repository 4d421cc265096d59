"""The last task. It runs on the Airflow worker, so that a night when Ray is down is still recorded."""

from collections.abc import Sequence
from typing import Any

from airflow.sdk import BaseOperator, Context, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from trinity_ops.config.site import load_site
from trinity_ops.errors import OpsError
from trinity_ops.operators.base import CAUSE, leaving_cause, run_id_of
from trinity_ops.store import open_store


class VerdictOperator(BaseOperator):
    """Report the verdict that was published, or store `broken` if none was. A broken run fails the task.

    Put it in the same task group as the `TrinityConfigOperator`, from which the run's name follows.

    :param benchmark: the benchmark's name.
    :param store: a folder or `s3://bucket/prefix`. Default: the site file's.
    :param aws_conn_id: Airflow's own credentials for the bucket.
    """

    template_fields: Sequence[str] = ("benchmark", "store")
    ui_color = "#dcfce7"

    def __init__(
        self, *, benchmark: str, store: str | None = None, aws_conn_id: str = "aws_default", **kwargs: Any
    ) -> None:
        kwargs.setdefault("trigger_rule", TriggerRule.ALL_DONE)
        super().__init__(**kwargs)
        self.benchmark = benchmark
        self.store = store
        self.aws_conn_id = aws_conn_id

    def execute(self, context: Context) -> dict[str, Any]:
        from trinity_ops.results import verdict  # not while parsing the DAG
        from trinity_ops.results.stored_run import StoredRun

        site, failure = load_site(), self._first_failure(context)
        with leaving_cause(context):
            try:
                benchmark = site.name_of(self.benchmark)
                store = open_store(self.store or site.require("store"), self._s3_client)
                stored = StoredRun(store, benchmark, run_id_of(context, benchmark))
                summary = verdict.settle(stored, failure)
            except (OpsError, OSError) as error:  # trouble with the store must not hide the first cause
                raise OpsError(f"{failure[0]} failed: {failure[1]} Also: {error}" if failure else str(error)) from None
            lines = verdict.describe(summary, stored)
            if summary.verdict.status == "broken":
                raise OpsError(lines[0])
        for line in filter(None, lines):
            self.log.info("%s", line)
        return {"run": summary.run, "location": stored.locate(), "text": lines, **summary.verdict.model_dump()}

    def _first_failure(self, context: Context) -> tuple[str, str] | None:
        task = context["ti"]
        ancestors = {other.task_id: other.get_flat_relative_ids(upstream=True) for other in self.dag.tasks}
        upstream = sorted(ancestors[self.task_id], key=lambda task_id: len(ancestors[task_id]))  # earliest first
        if not upstream:
            return None
        states = task.get_task_states(dag_id=task.dag_id, run_ids=[task.run_id], task_ids=upstream)[task.run_id]
        # Tasks before this pipeline's own group count only if they kept it from running.
        own = [task_id for task_id in upstream if task_id.rpartition(".")[0] == self.task_id.rpartition(".")[0]]
        if own and all(states.get(task_id) == "skipped" for task_id in own):
            raise AirflowSkipException("The benchmark was skipped.")
        blocked = not own or states.get(own[0]) == "upstream_failed"
        for task_id in upstream if blocked else own:
            if states.get(task_id) == "failed":
                return task_id, task.xcom_pull(task_ids=task_id, key=CAUSE) or "See its log in Airflow."
        return None

    def _s3_client(self) -> Any:
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook

        return S3Hook(aws_conn_id=self.aws_conn_id).get_conn()
