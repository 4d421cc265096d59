"""A run's report, by its name or by its DAG run."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response

from trinity_ops.reports.run_report import render_report
from trinity_ops.store.download import published
from trinity_ops.web.pages import HEADERS, LoggedIn, html_page, shared_values

router = APIRouter()


@router.get("/runs/{benchmark}/{run}")
def report(request: Request, visitor: LoggedIn, benchmark: str, run: str) -> Response:
    stored, summary = visitor.open(benchmark, run)
    manifest = published(stored)
    metrics = stored.training_metrics(manifest)
    page = render_report(summary, metrics, "web/report.html", manifest=manifest, **shared_values(request))
    return HTMLResponse(page, headers=HEADERS)


@router.get("/dag-run")
def dag_run(request: Request, visitor: LoggedIn, dag_id: str, run_id: str) -> Response:
    visitor.require(dag_id)
    entries = [entry for entry in visitor.entries() if (entry.dag_id, entry.dag_run) == (dag_id, run_id)]
    if len(entries) == 1:
        return report(request, visitor, entries[0].benchmark, entries[0].run)
    return html_page(request, "dag_run", entries=entries)
