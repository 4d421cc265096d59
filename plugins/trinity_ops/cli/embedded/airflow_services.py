"""Airflow's real API server, scheduler, triggerer and DAG processor, on loopback."""

import json
import logging
import secrets
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from trinity_ops.base.processes.children import LOOPBACK, Child, running
from trinity_ops.base.processes.ports import reserved_port

log = logging.getLogger(__name__)

USER = "admin"
START_SECONDS = 300
# A DAG file that has changed is parsed at once. Parsing all the others every 30 s would take a core from training.
PARSE_AGAIN_SECONDS = 600
# `airflow standalone` would open the log servers to the network. The UI reads the log files directly instead.
SERVICES = (["api-server"], ["dag-processor"], ["scheduler", "--skip-serve-logs"], ["triggerer", "--skip-serve-logs"])


class Airflow(NamedTuple):
    children: list[Child]
    url: str
    password: str
    env: dict[str, str | None]

    def client(self) -> httpx.Client:
        """Return a client of the REST API, which logs in again whenever its token has expired."""
        return httpx.Client(base_url=f"{self.url}/api/v2", auth=_Login(self), trust_env=False, timeout=60)


class _Login(httpx.Auth):
    requires_response_body = True

    def __init__(self, airflow: Airflow) -> None:
        self._airflow, self._token = airflow, "none"

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = f"Bearer {self._token}"
        if (yield request).status_code in (401, 403):
            user = {"username": USER, "password": self._airflow.password}
            login = yield httpx.Request("POST", f"{self._airflow.url}/auth/token", json=user)
            self._token = login.raise_for_status().json()["access_token"]
            request.headers["Authorization"] = f"Bearer {self._token}"
            yield request


@contextmanager
def airflow_services(
    airflow_home: Path, logs: Path, env: dict[str, str | None], dag_ids: Sequence[str], port: int | None = None
) -> Iterator[Airflow]:
    """Yield once those DAGs are switched on. `env` is that of `airflow_environment`."""
    log.info("Starting Airflow")
    with ExitStack() as stack:
        port = stack.enter_context(reserved_port(port))
        url, password = f"http://{LOOPBACK}:{port}", _password(airflow_home)
        env = env | {
            "AIRFLOW__API__HOST": LOOPBACK,
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
            "AIRFLOW__CORE__PARALLELISM": "2",  # each slot is a process, and deferred tasks take none
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": str(PARSE_AGAIN_SECONDS),
        }
        # Parse before the scheduler starts, or it would act on the schedules of an earlier `up --schedule`.
        for step in (["db", "migrate"], ["dags", "reserialize"]):
            with running(f"`airflow {' '.join(step)}`", ["airflow", *step], logs / f"{step[1]}.log", env) as setup:
                if setup.process.wait():
                    raise setup.failure("failed")
        children = [
            stack.enter_context(running(f"Airflow's {name}", ["airflow", name, *more], logs / f"{name}.log", env))
            for name, *more in SERVICES
        ]
        airflow = Airflow(children, url, password, env)
        _unpause(airflow, dag_ids)
        yield airflow


def _password(airflow_home: Path) -> str:
    """Return the login's password. It is kept between starts, where Airflow's simple auth manager looks."""
    file = airflow_home / "simple_auth_manager_passwords.json.generated"
    if not file.exists():
        file.write_text(json.dumps({USER: secrets.token_hex(12)}))
    return str(json.loads(file.read_text())[USER])


def _unpause(airflow: Airflow, dag_ids: Sequence[str]) -> None:
    """Return when every service is healthy and every DAG can be triggered."""
    with airflow.client() as http:

        def done() -> bool:
            for child in airflow.children:
                child.check_alive()
            try:
                health = http.get("/monitor/health").raise_for_status().json()
                if any(health[part]["status"] != "healthy" for part in ("scheduler", "triggerer", "dag_processor")):
                    return False
                for dag_id in dag_ids:
                    http.patch(f"/dags/{dag_id}", json={"is_paused": False}).raise_for_status()
            except httpx.HTTPError:
                return False
            return True

        airflow.children[0].wait_until(done, START_SECONDS)
