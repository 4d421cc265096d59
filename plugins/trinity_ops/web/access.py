"""Who may do what: a run is open to those who may read the runs of its DAG, and its baseline to those who may edit."""

from dataclasses import dataclass
from functools import lru_cache
from time import monotonic
from typing import Annotated, Any

from fastapi import Depends, HTTPException

from trinity_ops.airflow_internals import is_authorized
from trinity_ops.base.errors import OpsError
from trinity_ops.config.site import load_site
from trinity_ops.hooks.store import airflow_store
from trinity_ops.records.run_folder import RUN_ID
from trinity_ops.records.summary import Summary
from trinity_ops.store import index
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import RunEntry, dag_of
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.web.login import logged_in_user

CLIENT_SECONDS = 300  # an S3 client is slow to make, and its credentials can change


def is_benchmark_name(text: str) -> bool:
    """Whether a part of an address is safe to use as a benchmark's folder in the store."""
    return text.replace("_", "").isalnum()


@lru_cache(maxsize=1)
def _store(url: str, aws_conn_id: str, _period: int) -> Store:
    return airflow_store(url, aws_conn_id)


@dataclass(frozen=True)
class Visitor:
    """A user who has logged in."""

    user: Annotated[Any, Depends(logged_in_user)]

    @property
    def name(self) -> str:
        return str(self.user.get_name())

    @property
    def store(self) -> Store:
        site = load_site()
        return _store(site.require("store"), site.aws_conn_id, int(monotonic() // CLIENT_SECONDS))

    def may_read(self, dag_id: str) -> bool:
        return is_authorized(self.user, "GET", dag_id, "RUN")

    def may_read_xcoms(self, dag_id: str) -> bool:
        return is_authorized(self.user, "GET", dag_id, "XCOM")

    def may_edit(self, dag_id: str) -> bool:
        return is_authorized(self.user, "PUT", dag_id)

    def may_trigger(self, dag_id: str) -> bool:
        return is_authorized(self.user, "POST", dag_id, "RUN")

    def require(self, dag_id: str) -> None:
        if not self.may_read(dag_id):
            raise HTTPException(403, "You may not read the runs of the DAG that this belongs to.")

    def entries(self) -> list[RunEntry]:
        known = index.entries(self.store)
        allowed = set(filter(self.may_read, {entry.dag_id for entry in known}))
        return [entry for entry in known if entry.dag_id in allowed]

    def open(self, benchmark: str, run: str) -> tuple[StoredRun, Summary]:
        """Open a run by its id, a short id or `latest`. `benchmark` may be empty."""
        if not (benchmark and RUN_ID.fullmatch(run)):
            readable = self.entries()
            try:
                entry = index.find(readable, f"{benchmark}/{run}")
            except OpsError as error:
                raise HTTPException(404, str(error)) from error
            benchmark, run = entry.benchmark, entry.run
        stored = StoredRun(self.store, benchmark, run)
        if not (is_benchmark_name(benchmark) and RUN_ID.fullmatch(run) and (summary := stored.summary())):
            raise HTTPException(404, "There is no such run.")
        self.require(dag_of(summary))
        return stored, summary
