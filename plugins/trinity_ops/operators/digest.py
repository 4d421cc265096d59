"""The digest: each benchmark's verdict, or why there is none yet."""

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
from trinity_ops.config.code import describe_code
from trinity_ops.config.names import PROGRESS, dag_id_of
from trinity_ops.config.site import Site, load_site
from trinity_ops.hooks.store import airflow_store
from trinity_ops.records.digest import DIGEST_XCOM

if TYPE_CHECKING:
    from trinity_ops.store.backends import Store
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
        changes: dict[str, list[str]] = {}
        try:
            known = index.entries(store := airflow_store(site.require("store"), site.aws_conn_id))
            changes = {name: _code_changes(store, _own_runs(known, name)) for name in site.benchmark_names()}
        except (OpsError, OSError) as error:  # the morning's message must go out all the same
            trouble = [f"The store cannot be read: {error}"]
        lines = []
        for name in site.benchmark_names():
            if found := _lines(context["ti"], site, name, _own_runs(known, name)):
                lines += [f"{name}: {found[0]}", *(f"  {line}" for line in (*found[1:], *changes.get(name, ())))]
        digest = "\n".join(map(printable, [*lines, *trouble])) or "No benchmark is scheduled. None has a result yet."
        self.log.info("%s", digest)
        context["ti"].xcom_push(key=DIGEST_XCOM, value=digest)  # now, so that a notifier's failure leaves it in the tab
        configured = (
            [pkgutil.resolve_name(site.digest.notifier)(**site.digest.arguments)] if site.digest.notifier else []
        )
        for notifier in self.notifiers or configured:
            told: Any = {**context, "digest": digest}
            copy.copy(notifier)(told)  # a notifier renders its templates in place
        return digest


def _own_runs(known: Sequence["RunEntry"], benchmark: str) -> list["RunEntry"]:
    return [entry for entry in known if (entry.benchmark, entry.dag_id) == (benchmark, dag_id_of(benchmark))]


def _code_changes(store: "Store", own: Sequence["RunEntry"]) -> list[str]:
    """List the commits since the last healthy night, if the latest one regressed or broke."""
    from trinity_ops.store.run_entry import UNHEALTHY
    from trinity_ops.store.series import main_series
    from trinity_ops.store.stored_run import StoredRun

    night = series.latest if (series := main_series(own)) else None
    if not (night and night.code and night.status in UNHEALTHY):
        return []
    summary = StoredRun(store, night.benchmark, night.run).summary()
    return summary.code_changes if summary else []


def _lines(task: Any, site: Site, benchmark: str, own: Sequence["RunEntry"]) -> list[str]:
    """Describe the run that was last due and, unless that has a verdict, the latest result."""
    due = _last_due(task, site, benchmark, own)
    if due is None:
        return _latest_result(own)
    if isinstance(due, str):
        return [due, *_latest_result(own)]
    return [_verdict(due)]


def _verdict(run: "RunEntry") -> str:
    code = f" [{describe_code(run.code)}]" if run.code else ""
    return f"{run.status}: {run.headline}{code}"


def _latest_result(own: Sequence["RunEntry"]) -> list[str]:
    """Describe the latest night, and any run since, which never takes its place."""
    from trinity_ops.store.series import age_of, kind_of, main_series

    if (series := main_series(own)) is None:
        return []
    now, night = datetime.now(UTC), series.latest
    age = f"{'stale: ' if series.is_stale(now) else ''}the latest result, {age_of(night, now)} old"
    later = [run for run in own if run.run > night.run][-1:]
    return [f"{_verdict(night)} ({age})", *(f"since then ({kind_of(run)}): {_verdict(run)}" for run in later)]


def _last_due(task: Any, site: Site, benchmark: str, own: Sequence["RunEntry"]) -> "RunEntry | str | None":
    """Return the run that was last due, or why it has no verdict. Return None for a benchmark that is not scheduled."""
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
    state = task.get_dagrun_state(dag_id, run_id) if task.get_dr_count(dag_id, run_ids=[run_id]) else None
    if state in ("queued", "running"):
        return f"{_under_way(task, dag_id, run_id)} (due {when})"
    if entry := next((entry for entry in own if entry.dag_run == run_id), None):
        return entry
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
