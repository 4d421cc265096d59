"""`trinity-ops up`: Airflow's real scheduler, triggerer and UI, beside Ray."""

import fcntl
import json
import logging
import secrets
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.children import LOOPBACK, Child, check_port_is_free, free_ports, running
from trinity_ops.cli.embedded.ray_nodes import ray_head
from trinity_ops.cli.embedded.workspace import Needs, airflow_environment, prepare_embedded_ray
from trinity_ops.config.names import CHECKPOINT_RUNS, DIGEST_DAG, ROLLOUT_RUNS, dag_id_of
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site

log = logging.getLogger(__name__)

USER = "admin"
OTHER_DAGS = (CHECKPOINT_RUNS, ROLLOUT_RUNS, DIGEST_DAG)
START_SECONDS = 300
# `airflow standalone` would open the log servers to the network. The UI reads the log files directly instead.
SERVICES = (["api-server"], ["dag-processor"], ["scheduler", "--skip-serve-logs"], ["triggerer", "--skip-serve-logs"])


@dataclass(frozen=True)
class Services:
    children: list[Child]
    welcome: str

    def run_until_stopped(self) -> None:
        while True:
            for child in self.children:
                child.check_alive()
            time.sleep(1)


@contextmanager
def airflow_and_ray(plans: Sequence[Plan], site: Site, home: Path, port: int | None) -> Iterator[Services]:
    airflow_home, logs = home / "airflow", home / "logs" / "up"
    airflow_home.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the password and Ray's token
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context((airflow_home / "up.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OpsError(f"`trinity-ops up` is already running in {home}. Stop it, or pass another --home.") from None
        if port:
            check_port_is_free(port)
        logical_gpus = prepare_embedded_ray([Needs.of(plan) for plan in plans], nodes=1)
        log.info("Starting Ray")
        head = stack.enter_context(ray_head(logs / "ray.log", logical_gpus))

        log.info("Starting Airflow")
        port = port or free_ports(1)[0]
        url, password = f"http://{LOOPBACK}:{port}", _password(airflow_home)
        env = airflow_environment(airflow_home, site, head.url, head.token) | {
            "AIRFLOW__API__HOST": LOOPBACK,
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
            "AIRFLOW__CORE__PARALLELISM": "2",  # each slot is a process, and deferred tasks take none
        }
        # Parse before the scheduler starts, or it would act on the schedules of an earlier `up --schedule`.
        for step in (["db", "migrate"], ["dags", "reserialize"]):
            with running(f"`airflow {' '.join(step)}`", ["airflow", *step], logs / f"{step[1]}.log", env) as setup:
                if setup.process.wait():
                    raise setup.failure("failed")
        airflow = [
            stack.enter_context(running(f"Airflow's {name}", ["airflow", name, *more], logs / f"{name}.log", env))
            for name, *more in SERVICES
        ]
        _unpause(airflow, url, password, [*(dag_id_of(plan.benchmark) for plan in plans), *OTHER_DAGS])

        shell_file = _write_shell_file(airflow_home, env)
        welcome = f"""\
Airflow: {url}
Login:   {USER} / {password}
Store:   {site.store}
Ray:     {head.url}
Token:   {head.token}  (Ray asks for it when you first open a task's "Ray job" link)

To trigger a run from another shell:
  . {shlex.quote(str(shell_file))}
  airflow dags trigger bench_countdown --conf '{{"total_steps": 2}}'

Ctrl-C stops everything."""
        yield Services([head.child, *airflow], welcome)


def _password(airflow_home: Path) -> str:
    """Return the login's password. It is kept between starts, where Airflow's simple auth manager looks."""
    file = airflow_home / "simple_auth_manager_passwords.json.generated"
    if not file.exists():
        file.write_text(json.dumps({USER: secrets.token_hex(12)}))
    return str(json.loads(file.read_text())[USER])


def _unpause(airflow: list[Child], url: str, password: str, dag_ids: list[str]) -> None:
    """Return when every service is healthy and every DAG can be triggered."""
    with httpx.Client(base_url=url, trust_env=False, timeout=30) as http:

        def done() -> bool:
            for child in airflow:
                child.check_alive()
            try:
                health = http.get("/api/v2/monitor/health").raise_for_status().json()
                if any(health[part]["status"] != "healthy" for part in ("scheduler", "triggerer", "dag_processor")):
                    return False
                login = http.post("/auth/token", json={"username": USER, "password": password}).raise_for_status()
                http.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
                for dag_id in dag_ids:
                    http.patch(f"/api/v2/dags/{dag_id}", json={"is_paused": False}).raise_for_status()
            except httpx.HTTPError:
                return False
            return True

        airflow[0].wait_until(done, START_SECONDS)


def _write_shell_file(airflow_home: Path, env: Mapping[str, str | None]) -> Path:
    lines = [f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}" for name, value in env.items()]
    lines.append(f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    file = airflow_home / "env.sh"
    file.write_text("\n".join(lines) + "\n")
    return file
