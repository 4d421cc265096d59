"""The Airflow process of `trinity-ops run`: it runs the DAG's tasks and triggers in turn, with no scheduler."""

import json
import logging
import os
import sys
from typing import Any

from airflow.utils.db import initdb

from trinity_ops.jobs import AnswerKind, answer_line
from trinity_ops.operators import base
from trinity_ops.operators.verdict import TEXT
from trinity_ops.pipeline import benchmark_dag, checkpoint_dag
from trinity_ops.run_folder import CHECKPOINT_RUNS
from trinity_ops.triggers import ray_job


def main(launch: str, name: str, conf: str) -> None:
    output = os.dup(sys.stdout.fileno())  # Airflow redirects standard output while a task runs

    def tell(kind: AnswerKind, value: Any) -> None:
        os.write(output, f"\n{answer_line(launch, kind, value)}\n".encode())

    class Progress(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if hasattr(record, "job_id"):
                tell("job", record.job_id)
            else:
                tell("progress", record.getMessage())

    initdb()
    for logger, level in ((ray_job.log, logging.INFO), (base.log, logging.DEBUG)):
        logger.setLevel(level)
        logger.addHandler(Progress())
    dag = checkpoint_dag() if name == CHECKPOINT_RUNS else benchmark_dag(name)
    verdict = dag.test(run_conf=json.loads(conf), logical_date=None).get_task_instance("verdict")
    if text := verdict.xcom_pull(task_ids="verdict", key=TEXT):
        tell("result", [text, verdict.state == "success"])
    elif cause := verdict.xcom_pull(task_ids="verdict", key=base.CAUSE):
        tell("error", cause)


if __name__ == "__main__":
    main(*sys.argv[1:])
