"""The Airflow process of `trinity-ops run`: it runs the DAG's tasks and triggers in turn, with no scheduler."""

import json
import logging
import os
import sys
from datetime import datetime
from typing import Any

from trinity_ops.airflow_internals import create_database
from trinity_ops.cluster.answers import AnswerKind, answer_line
from trinity_ops.config.names import CAUSE, CHECKPOINT_RUNS, OUTCOME, TEXT
from trinity_ops.pipeline import benchmark_dag, checkpoint_dag
from trinity_ops.triggers import ray_job


def main(launch: str, started: str, name: str, conf: str) -> None:
    output = os.dup(sys.stdout.fileno())  # Airflow redirects standard output while a task runs

    def tell(kind: AnswerKind, value: Any) -> None:
        os.write(output, f"\n{answer_line(launch, kind, value)}\n".encode())

    class ProgressHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell("progress", record.getMessage())

    create_database()
    ray_job.has_workers = False
    ray_job.log.setLevel(logging.INFO)
    ray_job.log.addHandler(ProgressHandler())
    dag = checkpoint_dag() if name == CHECKPOINT_RUNS else benchmark_dag(name)
    run = dag.test(run_after=datetime.fromisoformat(started), run_conf=json.loads(conf), logical_date=None)
    verdict = run.get_task_instance("verdict")
    lines, outcome, cause = (verdict.xcom_pull(task_ids="verdict", key=key) for key in (TEXT, OUTCOME, CAUSE))
    if lines or cause:
        tell("result", {"passed": verdict.state == "success", "lines": lines or [], "verdict": outcome, "cause": cause})


if __name__ == "__main__":
    main(*sys.argv[1:])
