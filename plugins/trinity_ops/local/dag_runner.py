"""The Airflow process of `trinity-ops run`: it runs the DAG's tasks and triggers in turn, with no scheduler."""

import json
import logging
import os
import sys
from typing import Any

from airflow.dag_processing.dagbag import DagBag
from airflow.utils.db import initdb

from trinity_ops.jobs import AnswerKind, answer_line
from trinity_ops.operators.base import CAUSE
from trinity_ops.triggers import ray_job


def main(launch: str, dag_id: str, conf: str) -> None:
    output = os.dup(sys.stdout.fileno())  # Airflow redirects standard output while a task runs

    def tell(kind: AnswerKind, value: Any) -> None:
        os.write(output, f"\n{answer_line(launch, kind, value)}\n".encode())

    class Progress(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell("progress", record.getMessage())

    initdb()
    dags = DagBag()
    if dag_id not in dags.dags:
        sys.exit(f"Airflow could not load {dag_id}: {dags.import_errors}")
    ray_job.log.addHandler(Progress())
    verdict = dags.dags[dag_id].test(run_conf=json.loads(conf), logical_date=None).get_task_instance("verdict")
    if result := verdict.xcom_pull(task_ids="verdict"):
        tell("result", result["text"])
    elif cause := verdict.xcom_pull(task_ids="verdict", key=CAUSE):
        tell("error", cause)


if __name__ == "__main__":
    main(*sys.argv[1:])
