"""What all stage operators share: submitting a `trinity-ops` command as a Ray job, reattaching, waiting, cancelling."""

import re
import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

from airflow.sdk import BaseOperator, BaseOperatorLink, Context
from airflow.sdk.exceptions import AirflowFailException

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.cluster.jobs import job_command
from trinity_ops.cluster.leases import LONGEST_WAIT_SECONDS
from trinity_ops.config.names import CAUSE, TAGS, TRIAL_DAG
from trinity_ops.config.run_plan import Purpose, RunPlan
from trinity_ops.config.secret_guard import refuse_secrets
from trinity_ops.hooks.ray import RayHook
from trinity_ops.operators.links import RayJobLink
from trinity_ops.records.run_folder import make_run_id
from trinity_ops.triggers.ray_job import RayJobTrigger

HOUR = 3600
JOB = "ray_job"  # the key of a task's own job in its state store
# A job enforces its own time limit, and can say more about it. This covers its wait for a node, at most 900 s.
_DEADLINE_GRACE_SECONDS = 960


def run_id_of(context: Context, benchmark: str) -> str:
    """Return an id that is the same for every task and try of a pipeline, and differs between pipelines."""
    task = context["ti"]
    group = task.task_id.rpartition(".")[0]
    return make_run_id(
        context["dag_run"].run_after, f"{task.dag_id}/{task.run_id}/{group}/{task.map_index}/{benchmark}"
    )


def origin_of(context: Context) -> dict[str, str]:
    return {"dag_id": context["ti"].dag_id, "run_id": context["ti"].run_id}


def job_metadata(context: Context, task_id: str) -> dict[str, str]:
    """Return what marks the Ray jobs of a task, which is the running task or another of its group."""
    instance = {"task_id": task_id, "map_index": str(context["ti"].map_index)}
    return origin_of(context) | instance | {"run_after": context["dag_run"].run_after.isoformat()}


def purpose_of(context: Context) -> Purpose:
    run = context["dag_run"]
    if context["ti"].dag_id == TRIAL_DAG:
        return "bisect" if (run.conf or {}).get("purpose") == "bisect" else "experiment"
    return "nightly" if run.run_type == "scheduled" else "manual"


def refuse_backfill(context: Context) -> None:
    if context["dag_run"].run_type == "backfill":
        raise OpsError("A benchmark cannot be backfilled: it would record today's code under an earlier date.")


def send_plan(context: Context, plan: RunPlan) -> list[str]:
    """Return the flag that hands `plan` to a job. The verdict gets its tags, in case the run breaks."""
    context["ti"].xcom_push(key=TAGS, value=plan.tags())
    return flags(plan=plan.model_dump_json())


def new_run_dir(context: Context, run_root: str, benchmark: str) -> str:
    return str(PurePosixPath(run_root, run_id_of(context, benchmark)))


def flags(**values: Any) -> list[str]:
    """Spell each flag with `=`, so that a value can never pass for a flag."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]


class PermanentFailure(OpsError, AirflowFailException):
    """A failure that Airflow does not retry."""


@contextmanager
def reporting_cause(context: Context) -> Iterator[None]:
    """Tell the verdict why the block failed, and keep Airflow from retrying a failure that is not transient."""
    try:
        yield
    except OpsError as error:
        context["ti"].xcom_push(key=CAUSE, value=str(error))
        raise (error if isinstance(error, Transient) else PermanentFailure(str(error))) from None


class JobRequest(NamedTuple):
    words: list[str]  # what follows `trinity-ops`
    seconds: float  # the longest that it may take
    node_selector: Mapping[str, str]
    stays_up: bool = False


class RayJobOperator(BaseOperator):
    """Runs one stage on the cluster, and returns its result, each key as an XCom of its own too.

    :param ray_conn_id: the Ray connection.
    :param run_dir: the run folder, which gets the job's log and its time.
    :param node_selector: Ray node labels that choose where the job runs. With none, Ray takes the head.
    :param time_limit: seconds after which the job is stopped.
    """

    template_fields: Sequence[str] = ("run_dir", "time_limit")
    ui_color = "#dbeafe"
    operator_extra_links: Collection[BaseOperatorLink] = (RayJobLink(),)

    stage: ClassVar[str]
    stays_up: ClassVar[bool] = False
    waits_for_gpus: ClassVar[bool] = False  # which its time limit does not count

    def __init__(
        self,
        *,
        ray_conn_id: str = RayHook.default_conn_name,
        run_dir: str | None = None,
        node_selector: Mapping[str, str] | None = None,
        time_limit: float = 6 * HOUR,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("multiple_outputs", True)
        super().__init__(**kwargs)
        self.ray_conn_id = ray_conn_id
        self.run_dir = run_dir
        self.node_selector = node_selector
        self.time_limit = time_limit
        self.ray_job_url = ""
        self._job_id: str | None = None

    def arguments(self, context: Context) -> list[str]:
        """Return the words that follow `trinity-ops <stage>`."""
        raise NotImplementedError

    def job(self, context: Context) -> JobRequest:
        arguments = self.arguments(context)  # first, as it may choose the run folder
        refuse_secrets({f"the arguments of {self.stage}": arguments})
        limit = float(self.time_limit)
        if self.execution_timeout:  # Airflow does not enforce it while a task is deferred
            limit = min(limit, self.execution_timeout.total_seconds())
        words = [*flags(run_dir=self.run_dir, time_limit=limit), self.stage, *arguments]
        seconds = limit + self.waits_for_gpus * LONGEST_WAIT_SECONDS
        return JobRequest(words, seconds, self.node_selector or {}, stays_up=self.stays_up)

    def execute(self, context: Context) -> None:
        with reporting_cause(context):
            self._start_and_defer(context, self.job(context))

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        result, state = self._result_of(context, event), context["task_state_store"]
        known: Any = state.get(JOB) or {}
        state.set(JOB, known | {"collected": True})
        return result

    def on_kill(self) -> None:
        """Stop the job. This runs only between submitting and deferring, after which the trigger owns the job."""
        if self._job_id:
            RayHook(self.ray_conn_id).run(lambda jobs: jobs.stop(str(self._job_id)), patient=False)

    def _result_of(self, context: Context, event: dict[str, Any], key: str = JOB) -> dict[str, Any]:
        with reporting_cause(context):
            self.ray_job_url = RayHook(self.ray_conn_id).page_of(event["job_id"])
            if event.get("lost"):  # any other job may still be running, and the next try must find it
                context["task_state_store"].delete(key)
            if "error" in event:
                raise (Transient if event.get("transient") else OpsError)(event["error"])
        return {**event["result"], "job_id": event["job_id"]}

    def _start_and_defer(
        self,
        context: Context,
        job: JobRequest,
        *,
        key: str = JOB,
        then: str = "execute_complete",
        companion: str | None = None,
    ) -> None:
        job_id = self._reattach(context, job, key) or self._submit(context, job, key)
        self._defer_to(job_id, job, then, companion)

    def _defer_to(self, job_id: str, job: JobRequest, then: str, companion: str | None = None) -> None:
        self.ray_job_url = RayHook(self.ray_conn_id).page_of(job_id)
        deadline = time.time() + job.seconds + _DEADLINE_GRACE_SECONDS
        trigger = RayJobTrigger(job_id, self.ray_conn_id, self.task_id, deadline, job.stays_up, companion)
        self.defer(trigger=trigger, method_name=then)

    def _reattach(self, context: Context, job: JobRequest, key: str) -> str | None:
        """Return the id of an earlier try's job, if it serves for this one. Otherwise stop it."""
        hook, state = RayHook(self.ray_conn_id), context["task_state_store"]
        known: Any = state.get(key)
        if not known or not (earlier := hook.run(lambda jobs: jobs.job(known["id"]))):
            return None
        job_id: str = known["id"]
        # The store outlives a clear, which raises `max_tries`. A retry does not.
        is_retry = known["max_tries"] == context["ti"].max_tries
        if not earlier.ended:
            usable = is_retry  # the trigger is about to stop a cleared task's job
        elif earlier.status != "SUCCEEDED" or job.stays_up:
            usable = False
        else:  # a cleared task runs again, unless that would throw away finished work whose result it never got
            usable = is_retry or (not known.get("collected") and known.get("after") == self._upstream_jobs(context))
        if not usable or earlier.entrypoint != job_command(job_id, job.words, origin_of(context)):
            hook.run(lambda jobs: jobs.stop(job_id))
            return None
        self.log.info("Reattaching to the Ray job %s", job_id)
        state.set(key, known | {"max_tries": context["ti"].max_tries})
        self._job_id = job_id
        return job_id

    def _submit(self, context: Context, job: JobRequest, key: str) -> str:
        self._job_id = job_id = re.sub(r"[^A-Za-z0-9_.-]", "_", f"{self.dag_id}-{self.task_id}-{secrets.token_hex(6)}")
        # First, so that a worker that dies just after submitting leaves a trail.
        trail: Any = {"id": job_id, "max_tries": context["ti"].max_tries, "after": self._upstream_jobs(context)}
        context["task_state_store"].set(key, trail)
        command, metadata = job_command(job_id, job.words, origin_of(context)), job_metadata(context, self.task_id)
        RayHook(self.ray_conn_id).run(lambda jobs: jobs.submit(job_id, command, job.node_selector, metadata))
        self.log.info("Submitted the Ray job %s", job_id)
        return job_id

    def _upstream_jobs(self, context: Context) -> list[str]:
        """Return the jobs whose work this task builds on. Once one of them has run again, its own result is stale."""
        return [str(context["ti"].xcom_pull(task_ids=task, key="job_id")) for task in sorted(self.upstream_task_ids)]
