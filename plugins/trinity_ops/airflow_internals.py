"""The private parts of Airflow that have no public counterpart. Each has a test that fails if Airflow changes it.

Imports are inside the functions, because each of Airflow's components may load only its own part.
"""

import os
from typing import Any


def xcom_backend() -> Any:
    """Return the configured XCom class. A trigger has no task instance to push or pull with."""
    from airflow.sdk.execution_time.xcom import XCom

    return XCom


def task_state(task: Any) -> str | None:
    """Return a task instance's state now. A trigger has only a copy, from when the task deferred."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    states = RuntimeTaskInstance.get_task_states(
        dag_id=task.dag_id, map_index=task.map_index, task_ids=[task.task_id], run_ids=[task.run_id]
    )
    return next(iter(states.get(task.run_id, {}).values()), None)


def count_active_runs(dag_id: str, run_ids: list[str]) -> int:
    """Count those DAG runs that are queued or running. A trigger has no task instance to ask with."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance.get_dr_count(dag_id=dag_id, run_ids=run_ids, states=["queued", "running"])


def trigger_dag_run(dag_id: str, run_id: str, conf: dict[str, Any], note: str) -> None:
    """Start a DAG run from a task, unless it exists. The public operator can start one, and must then end."""
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import TriggerDagRun

    task_runner.SUPERVISOR_COMMS.send(TriggerDagRun(dag_id=dag_id, run_id=run_id, conf=conf, note=note))


def create_database() -> None:
    """Do what `airflow db migrate` does, without the seconds that another process takes to start."""
    from airflow.utils.db import initdb

    initdb()


def read_connections_from_database() -> None:
    """Let this process find connections as the scheduler does. Call it before Airflow is imported."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"


def current_user_dependency() -> Any:
    """Return the FastAPI dependency that gives the logged-in user, and answers anyone else with 401."""
    from airflow.api_fastapi.core_api.security import get_user

    return get_user


def may_read_runs(user: Any, dag_id: str) -> bool:
    from airflow.api_fastapi.app import get_auth_manager
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
    from airflow.models.dag import DagModel

    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return get_auth_manager().is_authorized_dag(
        method="GET", access_entity=DagAccessEntity.RUN, details=details, user=user
    )
