"""`trinity-ops run`: one run of the real DAG."""

import json
import logging
import secrets
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from trinity_ops.config.options import Options
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site
from trinity_ops.errors import OpsError
from trinity_ops.jobs import read_answer
from trinity_ops.local.workspace import airflow_environment, cluster_for
from trinity_ops.processes import running
from trinity_ops.run_folder import make_run_id

log = logging.getLogger(__name__)


def run_once(plan: Plan, options: Options, site: Site, home: Path) -> list[str]:
    """Show the run's progress, and return its verdict as lines of text."""
    # An Airflow database of its own, so that a run never meets `up`, or what an interrupted run left.
    launch = make_run_id(datetime.now(UTC), secrets.token_hex())
    logs, started = home / "logs" / launch, time.monotonic()
    with cluster_for([plan], logs) as head:
        log.info("Starting Airflow")
        dag_id, conf = f"bench_{plan.benchmark}", json.dumps(options.given())
        command = [sys.executable, "-P", "-m", "trinity_ops.local.dag_runner", launch, dag_id, conf]
        env = airflow_environment(logs / "airflow", site, head)
        with running("Airflow", command, logs / "airflow.log", env) as airflow:
            for line in airflow.follow():
                answer = read_answer(launch, line or "")
                if "progress" in answer:
                    log.info("[%2d:%02d] %s", *divmod(time.monotonic() - started, 60), answer["progress"])
                elif "result" in answer:
                    return list(answer["result"])
                elif "error" in answer:
                    raise OpsError(answer["error"])
                head.child.check_alive()
            raise airflow.failure("ended without a verdict")
