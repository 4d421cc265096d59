"""Wait for a Ray job, copying its progress into the task's log."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from trinity_ops.errors import OpsError
from trinity_ops.hooks.ray import RayHook
from trinity_ops.processes import root_cause
from trinity_ops.ray_jobs import RayJobs, RayUnavailable

log = logging.getLogger(__name__)

OUTAGE_SECONDS = 600
POLL_SECONDS = (0.5, 5.0)  # short jobs are noticed soon, and long ones cost little


class RayJobTrigger(BaseTrigger):
    """Fires with the job's `result`, or with an `error`.

    :param job_id: the job's submission id.
    :param ray_conn_id: the Ray connection.
    :param stage: the name to put before each progress line.
    :param deadline: when to stop the job, in seconds since the epoch. Airflow enforces no time limit while deferred.
    :param stays_up: the job is a server, whose result comes while it goes on running.
    """

    def __init__(self, job_id: str, ray_conn_id: str, stage: str, deadline: float, stays_up: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.job_id = job_id
        self.ray_conn_id = ray_conn_id
        self.stage = stage
        self.deadline = deadline
        self.stays_up = stays_up
        self._lines_shown = 0

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {name: getattr(self, name) for name in ("job_id", "ray_conn_id", "stage", "deadline", "stays_up")}
        return f"{type(self).__module__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            async with RayHook(self.ray_conn_id).jobs() as jobs:
                outcome: dict[str, Any] = {"result": await self._wait(jobs)}
        except OpsError as error:
            outcome = {"error": str(error)}
        yield TriggerEvent({"job_id": self.job_id, **outcome})

    async def on_kill(self) -> None:
        """The task was cleared, or marked failed or successful."""
        async with RayHook(self.ray_conn_id).jobs() as jobs:
            await jobs.stop(self.job_id)

    async def _wait(self, jobs: RayJobs) -> dict[str, Any]:
        started = last_answer = time.monotonic()
        while True:
            try:
                if (result := await self._poll(jobs)) is not None:
                    return result
                last_answer = time.monotonic()
            except RayUnavailable as error:
                if time.monotonic() - last_answer > OUTAGE_SECONDS:
                    raise
                log.warning("%s: %s. Trying again", self.stage, error)
                await asyncio.sleep(POLL_SECONDS[1])
            await asyncio.sleep(min(POLL_SECONDS[1], POLL_SECONDS[0] + (time.monotonic() - started) / 100))

    async def _poll(self, jobs: RayJobs) -> dict[str, Any] | None:
        job = await jobs.job(self.job_id)  # before the log, so that an ended job's log is whole
        if job is None:
            raise OpsError(f"Ray no longer knows the job {self.job_id}. Was its head restarted?")
        output = await jobs.log(self.job_id)
        for line in output.lines[self._lines_shown :]:
            log.info("%s: %s", self.stage, line)
        self._lines_shown = max(self._lines_shown, len(output.lines))

        if output.result is not None and job.status == ("RUNNING" if self.stays_up else "SUCCEEDED"):
            return output.result
        if job.ended:
            status = job.message.partition(", last available logs")[0]
            cause = root_cause(output.lines) or " ".join(output.lines[-1:])
            raise OpsError(
                output.error or f"The Ray job ended as {job.status} with no result. {status} {cause}".strip()
            )
        if time.time() > self.deadline:
            await jobs.stop(self.job_id)
            raise OpsError("The Ray job ran past its time limit, and was stopped.")
        return None
