"""Ray's jobs API."""

import asyncio
import json
import logging
import shlex
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import httpx
import tenacity

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.cluster.answers import SENDER_VARIABLE, JobLog, own_version

log = logging.getLogger(__name__)

DASHBOARD_PORT = 8265
RETRY_SECONDS, LONGEST_RETRY_SECONDS = 3, 60
FASTEST_POLL_SECONDS, SLOWEST_POLL_SECONDS = 0.25, 1.0  # short jobs are noticed soon, and long ones cost little
LOG_EVERY = 5  # polls of a long job. Ray sends the whole log each time
STOP_SECONDS = 25  # Airflow gives a trigger's on_kill 30
# By default Ray kills a stopped job after 3 s, before it has ended its children and its detached actors.
_RUNTIME_ENV = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "15"}}


def dashboard_url(host: str, port: int | None) -> httpx.URL:
    """Return the dashboard's address. `host` is a URL, or a bare name that gets http and the dashboard's usual port."""
    url = httpx.URL(host if "://" in host else f"http://{host}")
    return url.copy_with(port=port or url.port or (None if "://" in host else DASHBOARD_PORT))


def request_headers(token: str | None, extra: Mapping[str, str] | None = None) -> httpx.Headers:
    """Return the headers of every request. If a gateway consumes `Authorization`, the token goes in Ray's own."""
    headers = httpx.Headers(extra)
    if token:
        headers["X-Ray-Authorization" if "Authorization" in headers else "Authorization"] = f"Bearer {token.strip()}"
    return headers


def http_client(
    host: str, token: str | None, headers: Mapping[str, str] | None = None, trusted: ssl.SSLContext | None = None
) -> httpx.AsyncClient:
    """Return a client that follows no redirect, which could take the headers to another host."""
    return httpx.AsyncClient(
        base_url=dashboard_url(host, None), headers=request_headers(token, headers), verify=trusted or True, timeout=60
    )


def job_command(job_id: str, arguments: Sequence[str], origin: Mapping[str, str] | None = None) -> str:
    """Return the job's entry point, quoted for the shell that Ray hands it to."""
    sender = json.dumps({"job_id": job_id, "version": own_version(), "origin": origin})
    return shlex.join(["env", f"{SENDER_VARIABLE}={sender}", "trinity-ops", *arguments])


class RayUnavailable(Transient):
    """Ray did not answer, which may be transient."""

    retry_after = 0.0  # the seconds that the reply asked us to wait


class RayRefused(RayUnavailable):
    """The connection's token, address or certificate is wrong, though perhaps only while it is being changed."""


class JobLost(Transient):
    """The job or its log is gone, so there is nothing to reattach to."""


class JobTimedOut(OpsError):
    """The job was stopped at its deadline."""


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
    """Calls Ray's REST API. Ray's SDK blocks, keeps its token in the environment, and would put Ray on every worker."""

    def __init__(
        self,
        http: httpx.AsyncClient,
        outage_seconds: float = 0,
        refresh: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Each request waits out an outage of that length. Between tries, `refresh` brings `http` up to date."""
        self._http, self._outage_seconds, self._refresh = http, outage_seconds, refresh

    async def check(self) -> None:
        """Pass only on Ray's own words for an unknown job, which it says only to the right token."""
        if await self._request("GET", "connection-test") is not None:
            raise RayRefused(f"{self._http.base_url} answers, but is not Ray's jobs API.")

    async def submit(
        self,
        job_id: str,
        command: str,
        node_selector: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Submit a job. Submitting an id again does nothing, so this is safe to repeat when a reply was lost."""
        request: dict[str, Any] = {"submission_id": job_id, "entrypoint": command, "runtime_env": _RUNTIME_ENV}
        optional = {
            "entrypoint_label_selector": dict(node_selector or {}),
            "metadata": dict(metadata or {}),
        }
        request |= {key: value for key, value in optional.items() if value}
        # No job is at stake yet, so a wrong token is reported at once.
        await self._patiently(partial(self._request_once, "POST", "api/jobs/", json=request), bears_refusal=False)

    async def stop_all_with(self, wanted: Sequence[Mapping[str, str]]) -> None:
        """Stop each job whose metadata includes any one of `wanted`."""
        job_ids = [
            job["submission_id"]
            for job in await self._request("GET", "")
            if job["submission_id"] and any(each.items() <= (job["metadata"] or {}).items() for each in wanted)
        ]
        await asyncio.gather(*map(self.stop, job_ids))

    async def job(self, job_id: str) -> Job | None:
        if (found := await self._request("GET", job_id)) is None:
            return None
        return Job(found["status"], found["entrypoint"], found.get("message") or "", found.get("driver_node_id"))

    async def log(self, job_id: str) -> JobLog:
        """Return the whole log, as the API has no offset."""

        async def fetch() -> Any:
            try:
                return await self._request_once("GET", f"api/jobs/{job_id}/logs")
            except RayUnavailable:
                if await self._node_is_lost(job_id):  # the log is on that node, and no wait brings it back
                    raise JobLost(f"The node that ran the Ray job {job_id} was lost.") from None
                raise

        return JobLog.parse(job_id, (await self._patiently(fetch) or {}).get("logs", ""))

    async def stop(self, job_id: str) -> None:
        """Return when the job has ended."""
        for _ in range(int(STOP_SECONDS / FASTEST_POLL_SECONDS)):
            if (job := await self.job(job_id)) is None or job.ended:
                return
            await self._request("POST", f"{job_id}/stop")  # each time: a job that is still being placed can miss it
            await asyncio.sleep(FASTEST_POLL_SECONDS)
        raise Transient(f"The Ray job {job_id} did not stop within {STOP_SECONDS} s.")

    async def wait(
        self,
        job_id: str,
        deadline: float,
        *,
        stays_up: bool = False,
        show: Callable[[list[str]], Awaitable[None]] | None = None,
    ) -> tuple[Job, JobLog]:
        """Return when the job has ended or, if it `stays_up`, has answered. `show` gets all its lines so far.

        At `deadline`, which is in seconds since the epoch, the job is stopped.
        """
        started, slow_polls = time.monotonic(), count()
        while True:
            job = await self.job(job_id)  # before the log, so that an ended job's log is whole
            if job is None:
                raise JobLost(f"Ray no longer knows the job {job_id}. Was its head restarted?")
            pause = min(SLOWEST_POLL_SECONDS, FASTEST_POLL_SECONDS + (time.monotonic() - started) / 200)
            if job.ended or pause < SLOWEST_POLL_SECONDS or next(slow_polls) % LOG_EVERY == 0:
                output = await self.log(job_id)
                if show:
                    await show(output.lines)
                if job.ended or (stays_up and job.status == "RUNNING" and output.result is not None):
                    return job, output
            if time.time() > deadline:
                await self.stop(job_id)
                raise JobTimedOut("The Ray job ran past its time limit, and was stopped.")
            await asyncio.sleep(pause)

    async def _node_is_lost(self, job_id: str) -> bool:
        with suppress(OpsError):  # then it is not known to be
            if node := (await self._request_once("GET", f"api/jobs/{job_id}") or {}).get("driver_node_id"):
                only = {"filter_keys": "node_id", "filter_predicates": "=", "filter_values": node}
                listed = await self._request_once("GET", "api/v0/nodes", params=only)
                return not any(each["state"] == "ALIVE" for each in listed["data"]["result"]["result"])
        return False

    async def _request(self, method: str, path: str) -> Any:
        return await self._patiently(partial(self._request_once, method, f"api/jobs/{path}"))

    async def _patiently(self, request: Callable[[], Awaitable[Any]], bears_refusal: bool = True) -> Any:
        def may_pass(error: BaseException) -> bool:
            return isinstance(error, RayUnavailable) and (bears_refusal or not isinstance(error, RayRefused))

        def pause(state: tenacity.RetryCallState) -> float:
            asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
            return min(max(RETRY_SECONDS, asked), LONGEST_RETRY_SECONDS, self._outage_seconds)

        def warn_once(state: tenacity.RetryCallState) -> None:
            if state.outcome and state.attempt_number == 1:
                log.warning("%s Trying again for %d s", state.outcome.exception(), self._outage_seconds)

        async def refresh_and_request() -> Any:
            if next(tries) and self._refresh:
                await self._refresh()
            return await request()

        tries = count()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(may_pass),
            stop=tenacity.stop_after_delay(self._outage_seconds),
            wait=pause,
            before_sleep=warn_once,
            reraise=True,
        )
        return await retrying(refresh_and_request)

    async def _request_once(self, method: str, path: str, **more: Any) -> Any:
        where = f"Ray at {self._http.base_url.copy_with(userinfo=b'')}"
        try:
            reply = await self._http.request(method, path, **more)
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise RayRefused(
                    f"Cannot trust {where}: {error}. For a private CA, set ca_bundle in the connection's extra."
                ) from error
            raise RayUnavailable(f"Cannot reach {where}: {error!r}.") from error
        if reply.is_success:
            with suppress(ValueError):
                return reply.json()
        # A gateway has 404s of its own, which must not pass for a lost job.
        if reply.status_code == 404 and reply.text.startswith("Job ") and reply.text.endswith(" does not exist"):
            return None
        if reply.is_error and "json" in more and "already exists" in reply.text:
            return None
        raise _failure_of(reply, where)


def _failure_of(reply: httpx.Response, where: str) -> OpsError:
    status = reply.status_code
    if status in (401, 403):
        return RayRefused(f"{where} refused the token. The connection's password must be the cluster's RAY_AUTH_TOKEN.")
    if reply.is_redirect:
        target = reply.headers.get("Location", "").partition("?")[0]  # a login page's query can hold a secret
        return RayRefused(f"{where} redirects to {target}. Give the connection the final address, or a login header.")
    if reply.is_success or status in (404, 405):
        return RayRefused(f"{where} answered {status}, but not as Ray's jobs API does. Check the connection's address.")
    message = f"{where} answered {status}: {reply.text.strip()[-300:]}"
    if not (reply.is_server_error or status in (408, 429)):
        return OpsError(message)
    unavailable = RayUnavailable(message)
    if (asked := reply.headers.get("Retry-After", "")).isdecimal():
        unavailable.retry_after = float(asked)
    return unavailable
