"""The private parts of Airflow that have no public counterpart. Each has a test that fails if Airflow changes it.

Imports are inside the functions, because each of Airflow's components may load only its own part.
"""

import os
from typing import Any, Literal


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


async def current_user(request: Any) -> Any:
    """Return the logged-in user. Anyone else gets FastAPI's `HTTPException`, with 401 or 403."""
    from airflow.api_fastapi.core_api.security import bearer_scheme, get_user

    return await get_user(request, None, await bearer_scheme(request))


def is_authorized(
    user: Any, method: Literal["GET", "POST", "PUT"], dag_id: str, part: Literal["RUN", "XCOM"] | None = None
) -> bool:
    """Ask the auth manager about a DAG or a part of it, as Airflow's own API does."""
    from airflow.api_fastapi.app import get_auth_manager
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
    from airflow.models.dag import DagModel

    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    entity = DagAccessEntity[part] if part else None
    return get_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details, user=user)


def dag_state(dag_id: str) -> Literal["active", "paused", "missing"]:
    from airflow.models.dag import DagModel

    dag = DagModel.get_current(dag_id)
    if dag is None or dag.is_stale or dag.has_import_errors:
        return "missing"
    return "paused" if dag.is_paused else "active"


def unfinished_runs(dag_id: str) -> dict[str, Any]:
    """Return the conf of each queued or running run, by its id."""
    from airflow.models.dagrun import DagRun
    from airflow.utils.state import DagRunState

    states = (DagRunState.QUEUED, DagRunState.RUNNING)
    return {run.run_id: run.conf for state in states for run in DagRun.find(dag_id=dag_id, state=state)}


def trigger_run(dag_id: str, conf: dict[str, Any], user_name: str) -> str:
    """Queue a run as Airflow's Trigger button does, and return its id."""
    from airflow.api.common.trigger_dag import trigger_dag
    from airflow.utils.types import DagRunTriggeredByType

    run: Any = trigger_dag(dag_id, conf=conf, triggered_by=DagRunTriggeredByType.UI, triggering_user_name=user_name)
    return str(run.run_id)


def stored_xcom(dag_id: str, run_id: str, key: str) -> Any:
    """Return, in the API server, the value that any task of a DAG run last pushed under `key`, or None."""
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session

    with create_session() as session:
        row = session.scalar(XComModel.get_many(dag_ids=dag_id, run_id=run_id, key=key, limit=1))
        return row and xcom_backend().deserialize_value(row)
