"""The episode explorer: a run's episodes, one transcript, one task across steps and runs, and the flipped tasks."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.episodes import published
from trinity_ops.episodes.filters import Filters, Order, Outcome, parse_episode_name
from trinity_ops.episodes.opening import are_ready, open_tables
from trinity_ops.episodes.published import EpisodeFile
from trinity_ops.episodes.query import Selection
from trinity_ops.records.summary import Summary
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.web.access import Visitor
from trinity_ops.web.pages import LoggedIn, html_page

PAGE_EPISODES, TASK_EPISODES, RECENT_RUNS = 50, 20, 10
WAIT_SECONDS, RELOAD_SECONDS = 3, 1  # a proxy would give up on a request that waited for a night's episodes

router = APIRouter()
_queries_at_once = threading.Semaphore(2)  # each holds a few columns of every episode


@router.get("/runs/{benchmark}/{run}/episodes")
def episode_list(request: Request, visitor: LoggedIn, benchmark: str, run: str) -> Response:
    stored, summary = visitor.open(benchmark, run)
    given = {name: value for name, value in request.query_params.items() if value and name != "page"}
    every = _episode_files(stored, summary)
    form: dict[str, Any] = {
        "run": stored,
        "given": given,
        "dumps": [dump for file in every for dump in file.dumps],
        "sets": list(dict.fromkeys(name for file in every for name in file.sets)),
        "outcomes": get_args(Outcome),
        "orders": get_args(Order),
    }
    try:
        page, filters = _whole_number(request, "page"), Filters.parse(given)
        files = published.narrowed(every, filters)
    except OpsError as error:  # the form stays, with what was typed
        return html_page(request, "episodes", 400, **form, problem=str(error))
    if not are_ready(files, WAIT_SECONDS):
        return _waiting(request, stored, files)
    with _queries_at_once:
        selection = Selection(open_tables(files), filters)
        shown = _one_page(selection, page, PAGE_EPISODES, given)
    return html_page(request, "episodes", **form, **shown, problem=None, search=filters.search)


@router.get("/runs/{benchmark}/{run}/episode")
def transcript(request: Request, visitor: LoggedIn, benchmark: str, run: str, name: str = "") -> Response:
    stored, summary = visitor.open(benchmark, run)
    every = _episode_files(stored, summary)
    with _refusing(404):
        filters = Filters.parse(parse_episode_name(name))
        files = published.narrowed(every, filters)
    if not are_ready(files, WAIT_SECONDS):
        return _waiting(request, stored, files)
    with _queries_at_once:
        found = Selection(open_tables(files), filters).page(0, 1)
    if not found:
        raise HTTPException(404, "The run has no such episode.")
    return html_page(request, "episode", run=stored, found=found[0])


@router.get("/runs/{benchmark}/{run}/task")
def task(request: Request, visitor: LoggedIn, benchmark: str, run: str) -> Response:
    """`dump` is where the task was seen. `with` names more runs, and `recent` adds the benchmark's newest."""
    stored, summary = visitor.open(benchmark, run)
    asked = request.query_params
    with _refusing(400):
        filters = Filters.parse({name: asked.get(name) for name in ("set", "task")})
        page, recent = _whole_number(request, "page"), _whole_number(request, "recent")
        if filters.set is None or filters.task is None:
            raise OpsError("Choose a set and a task.")
        if recent + len(asked.getlist("with")) > published.MAX_RUNS:
            raise OpsError(f"At most {published.MAX_RUNS} other runs are shown together.")
    others = asked.getlist("with")
    if recent:
        others += map(str, published.recent_runs(visitor.entries(), stored, recent))
    runs = [(stored, summary), *(_open_named(visitor, name) for name in others)]
    with _refusing(404):
        files, remarks = published.choose_files(runs, filters, seen_in=asked.get("dump"))
    if not are_ready(files, WAIT_SECONDS):
        return _waiting(request, stored, files)
    given = [(name, value) for name, value in asked.multi_items() if name != "page"]
    is_analysis = not summary.evaluations
    if is_analysis:  # its dumps number their tasks apart
        filters = filters.model_copy(update={"dump": asked.get("dump")})
    with _queries_at_once:
        selection = Selection(open_tables(files), filters)
        shown, tallies = _one_page(selection, page, TASK_EPISODES, given), selection.tallies()
    more_runs = None if recent or is_analysis else f"?{urlencode([*given, ('recent', RECENT_RUNS)])}"
    return html_page(
        request, "task", run=stored, filters=filters, **shown, tallies=tallies, remarks=remarks, more_runs=more_runs
    )


def _open_named(visitor: Visitor, name: str) -> tuple[StoredRun, Summary]:
    benchmark, _, run = name.rpartition("/")
    return visitor.open(benchmark, run)


def _episode_files(stored: StoredRun, summary: Summary) -> list[EpisodeFile]:
    if not (files := published.episode_files(stored, summary)):
        raise HTTPException(404, "This run published no episodes.")
    return files


@contextmanager
def _refusing(status: int) -> Iterator[None]:
    try:
        yield
    except Transient:
        raise
    except OpsError as error:
        raise HTTPException(status, str(error)) from error


def _whole_number(request: Request, name: str) -> int:
    text = request.query_params.get(name) or "0"
    if not (text.isdecimal() and len(text) < 10):
        raise OpsError(f"{name} must be a whole number, not {text!r:.60}.")
    return int(text)


def _one_page(
    selection: Selection, page: int, size: int, given: Mapping[str, str] | Sequence[tuple[str, str]]
) -> dict[str, Any]:
    last = max(0, (len(selection) - 1) // size)
    page = min(page, last)
    return {
        "headline": selection.headline(),
        "episodes": selection.page(page * size, size),
        "page": page,
        "last_page": last,
        "query": urlencode(given),
    }


def _waiting(request: Request, stored: StoredRun, files: Sequence[EpisodeFile]) -> Response:
    reply = html_page(request, "episodes_waiting", 202, run=stored, size=sum(file.size for file in files))
    reply.headers["Refresh"] = str(RELOAD_SECONDS)
    return reply
