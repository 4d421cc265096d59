"""What a user who may edit a benchmark's DAG can do from its pages: pin a night, accept a change, or bisect."""

import threading
from collections.abc import Callable
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Form, HTTPException, Request
from fastapi.responses import RedirectResponse, Response

from trinity_ops.airflow_internals import dag_state, trigger_run, unfinished_runs
from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.config.names import BISECT_DAG
from trinity_ops.store import index
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.series import every_series
from trinity_ops.verdict import pins
from trinity_ops.web.access import Visitor
from trinity_ops.web.pages import LoggedIn

Field = Annotated[str, Form()]

router = APIRouter(prefix="/benchmarks/{benchmark}")
_one_at_a_time = threading.Lock()  # a double click must not start two bisections


@router.post("/pin")
def pin(request: Request, visitor: LoggedIn, benchmark: str, run: Field, reason: Field = "") -> Response:
    return _change_baseline(request, visitor, pins.pin, benchmark, run, reason)


@router.post("/accept")
def accept(request: Request, visitor: LoggedIn, benchmark: str, run: Field, reason: Field = "") -> Response:
    if not reason.strip():
        raise HTTPException(400, "Give a reason for accepting the change.")
    return _change_baseline(request, visitor, pins.reset, benchmark, run, reason)


@router.post("/bisect")
def bisect(request: Request, visitor: LoggedIn, benchmark: str, good: Field, bad: Field, code: Field = "") -> Response:
    runs = _runs_of(visitor, benchmark)
    good_run, bad_run = _editable(visitor, runs, good), _editable(visitor, runs, bad)
    if not visitor.may_trigger(BISECT_DAG):
        raise HTTPException(403, f"You may not trigger the DAG {BISECT_DAG}.")
    if good >= bad:
        raise HTTPException(400, "The good night must be earlier than the bad one.")
    changed = [name for name, pinned in bad_run.code.items() if good_run.code.get(name, pinned) != pinned]
    if not changed or (code and code not in changed):
        raise HTTPException(400, f"{code or 'The code under test'} did not change between these two nights.")
    if (state := dag_state(BISECT_DAG)) != "active":
        raise HTTPException(409, f"The DAG {BISECT_DAG} is {state}, so the bisection would never start.")
    conf = {"benchmark": benchmark, "good": good, "bad": bad} | ({"code": code} if code else {})
    with _one_at_a_time:
        under_way = [run_id for run_id, its_conf in unfinished_runs(BISECT_DAG).items() if its_conf == conf]
        run_id = under_way[0] if under_way else trigger_run(BISECT_DAG, conf, visitor.name)
    return _to_history(request, visitor, runs, bad_run, bisection=run_id)


def _change_baseline(
    request: Request, visitor: Visitor, change: Callable[..., object], benchmark: str, run: str, reason: str
) -> Response:
    runs = _runs_of(visitor, benchmark)
    night = _editable(visitor, runs, run)
    try:
        change(visitor.store, runs, night, pins.decision_by(visitor.name, reason))
    except Transient:
        raise
    except OpsError as error:
        raise HTTPException(409, str(error)) from error
    return _to_history(request, visitor, runs, night)


def _runs_of(visitor: Visitor, benchmark: str) -> list[RunEntry]:
    """Return the runs that the visitor may not read too. Without them, another DAG's series could pass for theirs."""
    return [entry for entry in index.entries(visitor.store) if entry.benchmark == benchmark]


def _editable(visitor: Visitor, runs: list[RunEntry], run: str) -> RunEntry:
    if (found := next((entry for entry in runs if entry.run == run), None)) is None:
        raise HTTPException(404, "There is no such run.")
    visitor.require(found.dag_id)
    if not visitor.may_edit(found.dag_id):
        raise HTTPException(403, "You may not edit the DAG that this run belongs to.")
    return found


def _to_history(request: Request, visitor: Visitor, runs: list[RunEntry], night: RunEntry, **query: str) -> Response:
    readable = set(filter(visitor.may_read, {run.dag_id for run in runs}))
    for series in every_series([run for run in runs if run.dag_id in readable]):
        if night in series.nights:
            query["series"] = series.id
    history = f"{request.scope['root_path']}/benchmarks/{quote(night.benchmark)}"
    return RedirectResponse(f"{history}?{urlencode(query)}", 303)
