"""Ray's jobs API."""

import asyncio
import json
import logging
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from trinity_ops.errors import OpsError, Transient
from trinity_ops.jobs.answers import SENDER_VARIABLE, JobLog, own_version

log = logging.getLogger(__name__)

DASHBOARD_PORT = 8265
RETRY_SECONDS = 3
STOP_SECONDS = 25  # Airflow gives a trigger's on_kill 30
# By default Ray kills a stopped job after 3 s, before it has ended its children and its detached actors.
_RUNTIME_ENV = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "15"}}


def dashboard_url(host: str, port: int | None) -> httpx.URL:
    """`host` is a URL, or a bare name that gets http and the dashboard's usual port."""
    url = httpx.URL(host if "://" in host else f"http://{host}")
    return url.copy_with(port=port or url.port or (None if "://" in host else DASHBOARD_PORT))


def http_client(host: str, token: str | None, port: int | None = None) -> httpx.AsyncClient:
    headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
    return httpx.AsyncClient(base_url=dashboard_url(host, port), headers=headers, timeout=60)


def job_command(job_id: str, arguments: Sequence[str], origin: Mapping[str, str] | None = None) -> str:
    """Ray hands this to a shell."""
    sender = json.dumps({"job_id": job_id, "version": own_version(), "origin": origin})
    return shlex.join(["env", f"{SENDER_VARIABLE}={sender}", "trinity-ops", *arguments])


class RayUnavailable(Transient):
    """Ray did not answer. It may again."""


@dataclass(frozen=True)
class Job:
    status: str
    entrypoint: str
    message: str
    node_id: str | None

    @property
    def ended(self) -> bool:
        return self.status in ("SUCCEEDED", "FAILED", "STOPPED")


class RayJobs:
    """The REST API itself: Ray's SDK blocks, keeps its token in the environment, and would put Ray on every worker."""

    def __init__(self, http: httpx.AsyncClient, outage_seconds: float = 0) -> None:
        """Each request waits out an outage of that length."""
        self._http, self._outage_seconds = http, outage_seconds

    async def check(self) -> None:
        await self.job("connection-test")

    async def submit(
        self,
        job_id: str,
        command: str,
        gpus: int = 0,
        node_selector: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Submitting an id again does nothing, so this is safe to repeat when a reply was lost."""
        request = {"submission_id": job_id, "entrypoint": command, "runtime_env": _RUNTIME_ENV}
        optional = {
            "entrypoint_num_gpus": gpus,
            "entrypoint_label_selector": dict(node_selector or {}),
            "metadata": dict(metadata or {}),
        }
        await self._request("POST", "", json=request | {key: value for key, value in optional.items() if value})

    async def stop_all_with(self, metadata: Mapping[str, str]) -> None:
        listed = await self._request("GET", "")
        ours = (job for job in listed if job["submission_id"] and metadata.items() <= (job["metadata"] or {}).items())
        await asyncio.gather(*(self.stop(job["submission_id"]) for job in ours))

    async def job(self, job_id: str) -> Job | None:
        if (found := await self._request("GET", job_id)) is None:
            return None
        return Job(found["status"], found["entrypoint"], found.get("message") or "", found.get("driver_node_id"))

    async def log(self, job_id: str) -> JobLog:
        """All of it: the API has no offset."""
        return JobLog.parse(job_id, (await self._request("GET", f"{job_id}/logs") or {}).get("logs", ""))

    async def stop(self, job_id: str) -> None:
        """Return when the job has ended."""
        for _ in range(2 * STOP_SECONDS):
            if (job := await self.job(job_id)) is None or job.ended:
                return
            await self._request("POST", f"{job_id}/stop")  # each time: a job that is still being placed can miss it
            await asyncio.sleep(0.5)
        raise Transient(f"The Ray job {job_id} did not stop within {STOP_SECONDS} s.")

    async def _request(self, method: str, path: str, **more: Any) -> Any:
        started, told = time.monotonic(), False
        while True:
            try:
                return await self._request_once(method, path, **more)
            except RayUnavailable as error:
                if time.monotonic() - started >= self._outage_seconds:
                    raise
                if not told:
                    log.warning("%s. Trying again for %d s", error, self._outage_seconds)
                    told = True
                await asyncio.sleep(min(RETRY_SECONDS, self._outage_seconds))

    async def _request_once(self, method: str, path: str, **more: Any) -> Any:
        where = f"Ray at {self._http.base_url}"
        try:
            reply = await self._http.request(method, f"api/jobs/{path}", **more)
        except httpx.TransportError as error:
            raise RayUnavailable(f"Cannot reach {where}: {error!r}") from error
        if reply.status_code == 404 and path:
            return None
        if reply.is_error and not path and "already exists" in reply.text:
            return None
        if reply.status_code in (401, 403):
            raise OpsError(
                f"{where} refused the token. The connection's password must be the cluster's RAY_AUTH_TOKEN."
            )
        if not reply.is_success:
            kind = RayUnavailable if reply.is_server_error else OpsError
            raise kind(f"{where} answered {reply.status_code}: {reply.text.strip()[-300:]}")
        return reply.json()
