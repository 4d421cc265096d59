"""The pages of experiments and bisections."""

from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse, Response

from trinity_ops.airflow_internals import stored_xcom
from trinity_ops.config.names import BISECT_DAG, EXPERIMENT_DAG, STUDY
from trinity_ops.experiments.publishing import render_study
from trinity_ops.experiments.results import STUDY_ID, StudyResult, read_result, results_of
from trinity_ops.experiments.wording import as_markdown
from trinity_ops.records.summary import Origin
from trinity_ops.store import index
from trinity_ops.web.access import Visitor, is_benchmark_name
from trinity_ops.web.pages import HEADERS, LoggedIn, html_page, shared_values

LISTED = 100

router = APIRouter()


def _readable_studies(visitor: Visitor) -> tuple[list[StudyResult], list[str]]:
    """Return the studies that the visitor may read, newest first, and why any other cannot be read."""
    store = visitor.store
    with ThreadPoolExecutor(index.REQUESTS_AT_ONCE) as pool:
        found = list(pool.map(lambda name: results_of(store, name), index.benchmarks_in(store)))
    results = [result for own, _ in found for result in own]
    allowed = set(filter(visitor.may_read, {result.origin.dag_id for result in results}))
    readable = [result for result in results if result.origin.dag_id in allowed]
    return sorted(readable, key=lambda each: each.updated, reverse=True), [name for _, own in found for name in own]


def study_page_of(request: Request, visitor: Visitor, origin: Origin) -> Response | None:
    """Return the page of the study that a DAG run works on, if it has told which."""
    if origin.dag_id not in (EXPERIMENT_DAG, BISECT_DAG):
        return None
    name = stored_xcom(origin.dag_id, origin.run_id, STUDY)
    return _page(request, _open(visitor, *str(name).split("/"))) if name else None


def _page(request: Request, result: StudyResult) -> Response:
    return HTMLResponse(render_study(result, "web/study.html", **shared_values(request)), headers=HEADERS)


@router.get("/studies")
def studies(request: Request, visitor: LoggedIn) -> Response:
    results, skipped = _readable_studies(visitor)
    return html_page(request, "studies", results=results[:LISTED], more=len(results[LISTED:]), skipped=skipped)


@router.get("/studies/{benchmark}/{study_id}")
def study(request: Request, visitor: LoggedIn, benchmark: str, study_id: str) -> Response:
    return _page(request, _open(visitor, benchmark, study_id))


@router.get("/studies/{benchmark}/{study_id}/markdown")
def markdown(visitor: LoggedIn, benchmark: str, study_id: str) -> Response:
    text = as_markdown(_open(visitor, benchmark, study_id))
    headers = HEADERS | {"Content-Disposition": f"attachment; filename={study_id}.md"}
    return Response(text, headers=headers, media_type="text/markdown")


def _open(visitor: Visitor, benchmark: str, study_id: str) -> StudyResult:
    is_a_name = is_benchmark_name(benchmark) and STUDY_ID.fullmatch(study_id)
    if not (is_a_name and (result := read_result(visitor.store, benchmark, study_id))):
        raise HTTPException(404, "There is no such experiment or bisection.")
    visitor.require(result.origin.dag_id)
    return result
