"""`trinity-ops up`: Airflow's real scheduler, triggerer and UI, beside Ray."""

import fcntl
import logging
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.children import Child
from trinity_ops.base.processes.ports import check_port_is_free
from trinity_ops.cli.embedded.airflow_services import USER, airflow_services
from trinity_ops.cli.embedded.ray_nodes import ray_head
from trinity_ops.cli.embedded.workspace import Needs, airflow_environment, prepare_embedded_ray
from trinity_ops.config.names import CHECKPOINT_RUNS, DIGEST_DAG, ROLLOUT_RUNS, dag_id_of
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site

log = logging.getLogger(__name__)

OTHER_DAGS = (CHECKPOINT_RUNS, ROLLOUT_RUNS, DIGEST_DAG)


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

        dag_ids = [*(dag_id_of(plan.benchmark) for plan in plans), *OTHER_DAGS]
        env = airflow_environment(airflow_home, site, head.url, head.token)
        airflow, url, password, env = stack.enter_context(airflow_services(airflow_home, logs, env, dag_ids, port))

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


def _write_shell_file(airflow_home: Path, env: Mapping[str, str | None]) -> Path:
    lines = [f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}" for name, value in env.items()]
    lines.append(f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    file = airflow_home / "env.sh"
    file.write_text("\n".join(lines) + "\n")
    return file
