"""One line for each scheduled benchmark: its verdict, or why there is none yet."""

import copy
import pkgutil
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context, DagRunState
from airflow.sdk.exceptions import AirflowRuntimeError
from croniter import croniter

from trinity_ops.base.errors import OpsError, printable
from trinity_ops.cluster.leases import WAITING
from trinity_ops.config.names import PROGRESS, dag_id_of
from trinity_ops.config.site import Site, load_site
from trinity_ops.hooks.store import airflow_store

if TYPE_CHECKING:
    from trinity_ops.store.run_entry import RunEntry

_ACTIVE = ("deferred", "running", "up_for_retry", "queued", "scheduled")


class DigestOperator(BaseOperator):
    """Log and return the digest, and send it. A notifier finds it in its templates as `{{ digest }}`.

    :param notifiers: Airflow notifiers. Default: the one under `digest` in the site file, if any.
    """

    ui_color = "#dcfce7"

    def __init__(self, *, notifiers: Sequence[Callable[[Context], None]] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.notifiers = notifiers

    def execute(self, context: Context) -> str:
        from trinity_ops.store import index

        site, known, trouble = load_site(), list["RunEntry"](), []
        try:
            known = index.entries(airflow_store(site.require("store"), site.aws_conn_id))
        except (OpsError, OSError) as error:  # the morning's message must go out all the same
            trouble = [f"The store cannot be read: {error}"]
        lines = [(name, _line(context["ti"], site, name, known)) for name in site.benchmark_names()]
        digest = "\n".join(map(printable, [*(f"{name}: {line}" for name, line in lines if line), *trouble]))
        digest = digest or "No benchmark is scheduled."
        self.log.info("%s", digest)
        configured = (
            [pkgutil.resolve_name(site.digest.notifier)(**site.digest.arguments)] if site.digest.notifier else []
        )
        for notifier in self.notifiers or configured:
            told: Any = {**context, "digest": digest}
            copy.copy(notifier)(told)  # a notifier renders its templates in place
        return digest


def _line(task: Any, site: Site, benchmark: str, known: Sequence["RunEntry"]) -> str | None:
    """Describe the run that was last due. Return None for a benchmark that is not scheduled."""
    dag_id = dag_id_of(benchmark)
    try:
        if not (cron := site.schedule_for(site.benchmark(benchmark))):
            return None
        paused = task.get_dag(dag_id).is_paused
    except OpsError as error:
        return f"missed: its DAG cannot be loaded: {error}"
    except AirflowRuntimeError:  # the DAG's file is not installed
        return None
    due = croniter(cron, datetime.now(UTC)).get_prev(datetime)
    run_id, when = f"scheduled__{due.isoformat()}", f"{due:%a %H:%M} UTC"
    own = [entry for entry in known if entry.dag_id == dag_id]
    state = task.get_dagrun_state(dag_id, run_id) if task.get_dr_count(dag_id, run_ids=[run_id]) else None
    if state in ("queued", "running"):
        return f"{_under_way(task, dag_id, run_id)} (due {when})"
    if entry := next((entry for entry in own if entry.dag_run == run_id), None):
        return f"{entry.status}: {entry.headline}"
    if state:
        return f"broken: the run of {when} ended as {DagRunState(state).value}, and left no verdict"
    if paused:
        return f"missed: its DAG is paused, so the run of {when} never started" if own else None
    if task.get_dr_count(dag_id, states=["running"]):
        return f"queued behind an earlier run that is still going (due {when})"
    return f"missed: no run started at {when}"


def _under_way(task: Any, dag_id: str, run_id: str) -> str:
    states = task.get_task_states(dag_id, run_ids=[run_id]).get(run_id, {})
    if (stage := next((name for state in _ACTIVE for name in states if states[name] == state), None)) is None:
        return "running" if "success" in states.values() else "queued"
    if stage == "train" and states[stage] == "scheduled":
        return "queued for the training pool"
    said = (task.xcom_pull(dag_id=dag_id, run_id=run_id, task_ids=stage, key=PROGRESS) or {}).get("last", "")
    return f"queued: {said}" if said.startswith(WAITING) else f"running {stage}{': ' if said else ''}{said}"
