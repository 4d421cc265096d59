"""Ray's jobs API."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from trinity_ops.errors import OpsError
from trinity_ops.jobs import JobLog

DASHBOARD_PORT = 8265
STOP_SECONDS = 25  # Airflow gives a trigger's on_kill 30


def http_client(host: str, token: str | None, port: int | None = None) -> httpx.AsyncClient:
    """`host` is a URL, or a bare name that gets http and the dashboard's usual port."""
    url = httpx.URL(host if "://" in host else f"http://{host}")
    port = port or url.port or (None if "://" in host else DASHBOARD_PORT)
    headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
    return httpx.AsyncClient(base_url=url.copy_with(port=port), headers=headers, timeout=60)


class RayUnavailable(OpsError):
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

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def submit(self, job_id: str, command: str, *, gpus: int, node_selector: Mapping[str, str]) -> None:
        """Submitting an id again does nothing, so this is safe to repeat when a reply was lost."""
        request = {"submission_id": job_id, "entrypoint": command}
        placement = {"entrypoint_num_gpus": gpus, "entrypoint_label_selector": dict(node_selector)}
        try:
            await self._request("POST", "", json=request | {key: value for key, value in placement.items() if value})
        except RayUnavailable:  # a repeated id is a 500 too
            if await self.job(job_id) is None:
                raise

    async def job(self, job_id: str) -> Job | None:
        found = await self._request("GET", job_id)
        return (
            None
            if found is None
            else Job(found["status"], found["entrypoint"], found.get("message") or "", found.get("driver_node_id"))
        )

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
        raise OpsError(f"The Ray job {job_id} did not stop within {STOP_SECONDS} s.")

    async def _request(self, method: str, path: str, **more: Any) -> Any:
        where = f"Ray at {self._http.base_url}"
        try:
            reply = await self._http.request(method, f"api/jobs/{path}", **more)
        except httpx.TransportError as error:
            raise RayUnavailable(f"Cannot reach {where}: {error!r}") from error
        if reply.status_code == 404 and path:
            return None
        if reply.status_code in (401, 403):
            raise OpsError(
                f"{where} refused the token. The connection's password must be the cluster's RAY_AUTH_TOKEN."
            )
        if not reply.is_success:
            kind = RayUnavailable if reply.is_server_error else OpsError
            raise kind(f"{where} answered {reply.status_code}: {reply.text.strip()[-300:]}")
        return reply.json()
