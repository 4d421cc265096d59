"""`trinity-ops experiment` and `bisect`: one run of the real DAG. It starts others, so it needs a real scheduler."""

import logging
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx

from trinity_ops.base.processes.children import Child
from trinity_ops.cli.embedded.airflow_services import airflow_services
from trinity_ops.cli.embedded.own_cluster import check_reachable, stop_jobs
from trinity_ops.cli.embedded.ray_nodes import ray_head
from trinity_ops.cli.embedded.run_once import Outcome
from trinity_ops.cli.embedded.workspace import Needs, airflow_environment, prepare_embedded_ray
from trinity_ops.config.names import CAUSE, OUTCOME, PLAN_TASK, PROGRESS, TEXT, TRIAL_DAG, TRIALS_TASK, dag_id_of
from trinity_ops.config.site import Site
from trinity_ops.records.run_folder import make_run_id

log = logging.getLogger(__name__)

POLL_SECONDS = 2
RUN_ID = "study"


def run_study(
    dag_id: str, conf: dict[str, Any], needs: Sequence[Needs], site: Site, home: Path, ray_url: str | None
) -> Outcome:
    logs = home / "logs" / make_run_id(datetime.now(UTC), secrets.token_hex())
    (airflow_home := logs / "airflow").mkdir(mode=0o700, parents=True)  # it holds the password
    with ExitStack() as stack:
        starts: set[datetime] = set()
        ray, token = [], os.environ.get("RAY_AUTH_TOKEN")
        if ray_url:
            check_reachable(ray_url, token)
            stack.callback(stop_jobs, ray_url, token, starts)
        else:
            logical_gpus = prepare_embedded_ray(needs, nodes=1)
            log.info("Starting Ray")
            head = stack.enter_context(ray_head(logs / "ray.log", logical_gpus))
            ray, ray_url, token = [head.child], head.url, head.token
        env = airflow_environment(airflow_home, site, ray_url, token)
        dag_ids = [dag_id, TRIAL_DAG, dag_id_of(conf["benchmark"])]
        airflow = stack.enter_context(airflow_services(airflow_home, logs, env, dag_ids))
        watcher = _Watcher(stack.enter_context(airflow.client()), dag_id, starts)
        stack.callback(watcher.look)  # once more, so that no run that has only just begun keeps its jobs
        return watcher.run(conf, [*ray, *airflow.children])


class _Watcher:
    """Shows the progress of every DAG run of the embedded Airflow, and adds the start of each to `starts`."""

    def __init__(self, http: httpx.Client, dag_id: str, starts: set[datetime]) -> None:
        self._http, self._dag_id, self._starts = http, dag_id, starts
        self._began, self._said = time.monotonic(), dict[str, str]()

    def run(self, conf: dict[str, Any], children: Sequence[Child]) -> Outcome:
        request = {"dag_run_id": RUN_ID, "logical_date": None, "conf": conf}
        self._http.post(f"/dags/{self._dag_id}/dagRuns", json=request).raise_for_status()
        while (state := self.look()) not in ("success", "failed"):
            for child in children:
                child.check_alive()
            time.sleep(POLL_SECONDS)
        study = {"dag_id": self._dag_id, "dag_run_id": RUN_ID}
        lines, outcome = (self._xcom(study, TRIALS_TASK, key) for key in (TEXT, OUTCOME))
        cause = self._xcom(study, TRIALS_TASK, CAUSE) or self._xcom(study, PLAN_TASK, CAUSE)
        return Outcome(
            state == "success", lines or [], outcome, cause or "The DAG run failed. Its logs are under --home."
        )

    def look(self) -> str | None:
        """Return the state of the study's own DAG run, or None while Airflow is too busy to tell."""
        with suppress(httpx.HTTPError):
            runs = self._get("/dags/~/dagRuns", order_by="-id", limit=100)["dag_runs"]
            self._starts.update(datetime.fromisoformat(run["run_after"]) for run in runs)
            names = {run["dag_run_id"]: run["note"] or self._dag_id for run in runs}
            for task in self._get("/dags/~/dagRuns/~/taskInstances", state="deferred", limit=100)["task_instances"]:
                if progress := self._xcom(task, task["task_id"], PROGRESS):
                    self._say(
                        task["dag_run_id"], f"{names.get(task['dag_run_id'])}: {task['task_id']}: {progress['last']}"
                    )
            return str(self._get(f"/dags/{self._dag_id}/dagRuns/{RUN_ID}")["state"])
        return None

    def _say(self, run_id: str, text: str) -> None:
        if self._said.get(run_id) != text:
            self._said[run_id] = text
            log.info("[%2d:%02d] %s", *divmod(time.monotonic() - self._began, 60), text)

    def _get(self, path: str, **query: Any) -> Any:
        return self._http.get(path, params=query).raise_for_status().json()

    def _xcom(self, run: dict[str, Any], task: str, key: str) -> Any:
        path = f"/dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}/taskInstances/{task}/xcomEntries/{key}"
        reply = self._http.get(path)
        return None if reply.status_code == 404 else reply.raise_for_status().json()["value"]
