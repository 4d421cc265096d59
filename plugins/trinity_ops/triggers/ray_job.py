"""Wait for a Ray job, copying its progress into the task's log."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import tenacity
from airflow.sdk import conf
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from trinity_ops.airflow_internals import task_state, xcom_backend
from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.processes.children import root_cause
from trinity_ops.cluster.answers import JobLog
from trinity_ops.cluster.jobs import Job, JobLost, RayJobs
from trinity_ops.config.names import PROGRESS
from trinity_ops.hooks.ray import RayHook

log = logging.getLogger(__name__)

LINES_AT_ONCE = 10  # a burst of lines must not hold up the triggerer's other triggers
SCHEDULER_LOOP_SECONDS = 2
STATE_LOOKUP_SECONDS = 10  # of the 30 that Airflow gives on_kill

has_workers = True  # `trinity-ops run` has none: its one process runs each task and each trigger


def seconds_for_worker_to_exit() -> int:
    """Return how long a trigger must wait before it fires.

    The worker that deferred can take a heartbeat interval to exit. If the task has been queued again by the time the
    scheduler hears of that exit, Airflow fails the try.
    """
    if not has_workers:
        return 0
    return conf.getint("workers", "min_heartbeat_interval") + SCHEDULER_LOOP_SECONDS


class RayJobTrigger(BaseTrigger):
    """Fires with the job's `result`, or with an `error`.

    :param job_id: the job's submission id.
    :param ray_conn_id: the Ray connection.
    :param stage: the name to put before each progress line.
    :param deadline: when to stop the job, in seconds since the epoch. Airflow enforces no time limit while deferred.
    :param stays_up: the job is a server, whose result comes while it goes on running.
    :param companion: another job to stop when this one ends.
    """

    def __init__(
        self,
        job_id: str,
        ray_conn_id: str,
        stage: str,
        deadline: float,
        stays_up: bool = False,
        companion: str | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.job_id = job_id
        self.ray_conn_id = ray_conn_id
        self.stage = stage
        self.deadline = deadline
        self.stays_up = stays_up
        self.companion = companion
        self._lines_shown = 0
        self._last_result: dict[str, Any] | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {
            name: getattr(self, name)
            for name in ("job_id", "ray_conn_id", "stage", "deadline", "stays_up", "companion")
        }
        return f"{type(self).__module__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        earliest = time.monotonic() + seconds_for_worker_to_exit()
        try:
            async with RayHook(self.ray_conn_id).jobs() as jobs:
                outcome: dict[str, Any] = {"result": await self._wait(jobs)}
        except OpsError as error:
            outcome = {"error": str(error), "transient": isinstance(error, Transient)}
            outcome["lost"] = isinstance(error, JobLost)
            if self._last_result:  # what the job had answered before it failed
                outcome["result"] = self._last_result
        if self.companion:
            with suppress(OpsError):  # it has a time limit of its own
                await self._stop(self.companion)
        await asyncio.sleep(earliest - time.monotonic())
        yield TriggerEvent({"job_id": self.job_id, "companion": self.companion, **outcome})

    async def on_kill(self) -> None:
        """Stop the job, if its task was cleared, or marked failed or successful."""
        if not await self._job_is_still_wanted():
            await self._stop(*filter(None, (self.job_id, self.companion)))

    async def _job_is_still_wanted(self) -> bool:
        """Airflow also kills a trigger that it gave to another triggerer, because this one stalled."""
        if not self.task_instance:
            return False
        retrying = tenacity.AsyncRetrying(
            stop=tenacity.stop_after_delay(STATE_LOOKUP_SECONDS), wait=tenacity.wait_fixed(1), reraise=True
        )
        try:
            state: str | None = await retrying(sync_to_async(task_state), self.task_instance)
        except Exception as error:
            log.warning("Cannot tell whether the task ended, so the Ray job %s goes on: %s", self.job_id, error)
            return True
        if state in ("deferred", "up_for_retry"):  # a new try reattaches to this job, or has stopped it
            return True
        if self.stays_up and state in ("scheduled", "queued", "running", "success"):
            async with RayHook(self.ray_conn_id).jobs() as jobs:  # the other triggerer may have seen the server come up
                return (await jobs.log(self.job_id)).result is not None
        return False

    async def _stop(self, *job_ids: str) -> None:
        async with RayHook(self.ray_conn_id).jobs() as jobs:
            await asyncio.gather(*map(jobs.stop, job_ids))

    async def _wait(self, jobs: RayJobs) -> dict[str, Any]:
        if (shown := await self._progress_xcom(xcom_backend().get_one)) and shown["job_id"] == self.job_id:
            self._lines_shown = shown["lines"]  # by a triggerer that has since restarted
        job, output = await jobs.wait(self.job_id, self.deadline, stays_up=self.stays_up, show=self._show)
        if output.result is not None and job.status == ("RUNNING" if self.stays_up else "SUCCEEDED"):
            return output.result
        self._last_result = output.result
        raise _failure_of(job, output)

    async def _show(self, lines: list[str]) -> None:
        while new := lines[self._lines_shown : self._lines_shown + LINES_AT_ONCE]:
            for line in new:
                log.info("%s: %s", self.stage, line)
            self._lines_shown += len(new)
            shown = {"job_id": self.job_id, "lines": self._lines_shown, "last": new[-1]}
            await self._progress_xcom(xcom_backend().set, value=shown)
            await asyncio.sleep(0)

    async def _progress_xcom(self, action: Callable[..., Any], **more: Any) -> Any:
        """Read or write the progress XCom. Only the log depends on it, so a failure here must not fail the job."""
        if task := self.task_instance:
            where = {name: getattr(task, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
            try:
                return await sync_to_async(action)(key=PROGRESS, **where, **more)
            except Exception as error:
                log.debug("Cannot reach the progress XCom: %s", error)
        return None


def _failure_of(job: Job, output: JobLog) -> OpsError:
    exception = root_cause(output.lines)
    # A job that failed without a word or a traceback was killed, or never placed.
    is_retryable = job.status == "FAILED" and (output.transient or not (output.error or exception))
    status = job.message.partition(", last available logs")[0]
    cause = exception or " ".join(output.lines[-1:])
    message = output.error or f"The Ray job ended as {job.status} with no result. {status} {cause}".strip()
    if job.status == "SUCCEEDED":  # every later try would otherwise reattach to it
        return JobLost(message)
    return Transient(message) if is_retryable else OpsError(message)
