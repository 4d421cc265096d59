"""Who may see what: a published run is open to those who may read the runs of the DAG that made it."""

from dataclasses import dataclass
from functools import lru_cache
from time import monotonic
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import get_user
from airflow.models.dag import DagModel
from fastapi import Depends, HTTPException

from trinity_ops.config.site import load_site
from trinity_ops.history import index
from trinity_ops.history.night import Night, dag_of
from trinity_ops.hooks.store import airflow_store
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.results.summary import Summary
from trinity_ops.run_folder import RUN_ID
from trinity_ops.store import Store

CLIENT_SECONDS = 300  # an S3 client is slow to make, and its credentials can change


@lru_cache(maxsize=1)
def _store(url: str, aws_conn_id: str, _period: int) -> Store:
    return airflow_store(url, aws_conn_id)


@dataclass(frozen=True)
class Visitor:
    """Has logged in: Airflow's `get_user` answers anyone else with 401."""

    user: Annotated[Any, Depends(get_user)]

    @property
    def store(self) -> Store:
        site = load_site()
        return _store(site.require("store"), site.aws_conn_id, int(monotonic() // CLIENT_SECONDS))

    def may_read(self, dag_id: str) -> bool:
        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
        return get_auth_manager().is_authorized_dag(
            method="GET", access_entity=DagAccessEntity.RUN, details=details, user=self.user
        )

    def require(self, dag_id: str) -> None:
        if not self.may_read(dag_id):
            raise HTTPException(403, "You may not read the runs of the DAG that this belongs to.")

    def nights(self) -> list[Night]:
        known = index.nights(self.store)
        allowed = set(filter(self.may_read, {night.dag_id for night in known}))
        return [night for night in known if night.dag_id in allowed]

    def open(self, benchmark: str, run: str) -> tuple[StoredRun, Summary]:
        stored = StoredRun(self.store, benchmark, run)
        if not (benchmark.replace("_", "").isalnum() and RUN_ID.fullmatch(run) and (summary := stored.summary())):
            raise HTTPException(404, "There is no such run.")
        self.require(dag_of(summary))
        return stored, summary
