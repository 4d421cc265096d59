"""`trinity-ops run`: one run of the real DAG."""

import json
import logging
import os
import secrets
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import click

from trinity_ops.base.errors import OpsError, printable
from trinity_ops.base.processes.children import Child, running
from trinity_ops.cli.embedded.dlc import Pod
from trinity_ops.cli.embedded.own_cluster import check_reachable, stop_jobs
from trinity_ops.cli.embedded.ray_nodes import RayHead, ray_head
from trinity_ops.cli.embedded.workspace import Needs, airflow_environment, prepare_embedded_ray
from trinity_ops.cluster.answers import read_answer
from trinity_ops.config.site import Site
from trinity_ops.records.run_folder import make_run_id

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    passed: bool
    lines: list[str]  # empty for a run that published no results
    verdict: dict[str, Any] | None = None  # as JSON, if one was stored
    cause: str | None = None  # of a failure

    def show_and_exit(self, as_json: bool) -> None:
        if as_json and self.verdict:
            click.echo(json.dumps(self.verdict, indent=2))
        if not self.lines:
            raise OpsError(str(self.cause))
        click.echo("\n".join(map(printable, self.lines)), err=as_json)
        if not self.passed:
            raise SystemExit(1)


def run_once(
    dag: str, conf: dict[str, Any], needs: Needs, site: Site, home: Path, ray_url: str | None, pod: Pod | None
) -> Outcome:
    """Show the progress of a benchmark's DAG or of `eval_checkpoint`. Return how it ended.

    Ray is the cluster at `ray_url`, or one formed with the other pods of `pod`, or else this machine alone.
    """
    started = datetime.now(UTC)
    launch = make_run_id(started, secrets.token_hex())
    logs = home / "logs" / launch
    with ExitStack() as stack:
        head, token = None, os.environ.get("RAY_AUTH_TOKEN")
        if ray_url:
            check_reachable(ray_url, token)
            stack.callback(stop_jobs, ray_url, token, [started])
        else:
            logical_gpus = prepare_embedded_ray([needs], pod.world_size if pod else 1)
            if pod and pod.rank:
                pod.follow(logs, logical_gpus)
                return Outcome(True, ["Rank 0 has ended. Its log has the verdict, and its exit status is the run's."])
            log.info("Starting Ray")
            head = stack.enter_context(
                pod.lead(logs, logical_gpus) if pod else ray_head(logs / "ray.log", logical_gpus)
            )
            ray_url, token = head.url, head.token

        log.info("Starting Airflow")
        command = [sys.executable, "-P", "-m", "trinity_ops.cli.embedded.dag_runner", launch, started.isoformat(), dag]
        # A database of its own, so that a run never meets `up`, or what an interrupted run left.
        env = airflow_environment(logs / "airflow", site, ray_url, token)
        airflow = stack.enter_context(running("Airflow", [*command, json.dumps(conf)], logs / "airflow.log", env))
        return _follow(airflow, launch, head)


def _follow(airflow: Child, launch: str, head: RayHead | None) -> Outcome:
    started = time.monotonic()
    for line in airflow.follow():
        match read_answer(launch, line or ""):
            case {"progress": text}:
                log.info("[%2d:%02d] %s", *divmod(time.monotonic() - started, 60), text)
            case {"result": outcome}:
                return Outcome(**outcome)
        if head:
            head.child.check_alive()
    raise airflow.failure("ended without a verdict")
