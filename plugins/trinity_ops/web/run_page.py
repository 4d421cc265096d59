"""A run's page, by its name or by its DAG run: live while it runs, and its report afterwards."""

from collections.abc import Sequence

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response

from trinity_ops.base.processes.children import plain
from trinity_ops.records.live import LiveStatus
from trinity_ops.records.summary import Origin
from trinity_ops.reports import scripts
from trinity_ops.reports.curves import Band, baseline_band
from trinity_ops.reports.run_report import render_report
from trinity_ops.store.download import published
from trinity_ops.store.index import is_short_for
from trinity_ops.store.manifest import LOGS, Manifest
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.web.access import Visitor
from trinity_ops.web.digest import digest_page
from trinity_ops.web.live import CARD_METRICS, Running, live_run, live_statuses
from trinity_ops.web.offers import offer_for_run
from trinity_ops.web.pages import HEADERS, LoggedIn, html_page, shared_values
from trinity_ops.web.side_files import noting_damage
from trinity_ops.web.studies import study_page_of

LOG_CHARACTERS = 12_000  # of the end of each log, on a broken run's page

router = APIRouter()


@router.get("/runs/{benchmark}/{run}")
def report(request: Request, visitor: LoggedIn, benchmark: str, run: str) -> Response:
    entries = visitor.entries()
    running, _ = live_statuses(
        visitor, entries, lambda each: each.benchmark == benchmark and is_short_for(run, each.run)
    )
    if len(running) == 1:
        return _live_page(request, visitor, entries, running[0])
    return _report_page(request, visitor, entries, benchmark, run)


@router.get("/dag-run")
def dag_run(request: Request, visitor: LoggedIn, dag_id: str, run_id: str) -> Response:
    visitor.require(dag_id)
    origin = Origin(dag_id=dag_id, run_id=run_id)
    if page := digest_page(request, visitor, dag_id, run_id) or study_page_of(request, visitor, origin):
        return page
    entries = visitor.entries()
    running, skipped = live_statuses(visitor, entries, lambda status: status.origin == origin)
    reruns = {status.run for status in running}
    done = [e for e in entries if (e.dag_id, e.dag_run) == (dag_id, run_id) and e.run not in reruns]
    if len(running) == 1 and not done:
        return _live_page(request, visitor, entries, running[0])
    if len(done) == 1 and not running:
        return _report_page(request, visitor, entries, done[0].benchmark, done[0].run)
    runs = [live_run(request, visitor, entries, status, only=CARD_METRICS) for status in running]
    return html_page(request, "dag_run", entries=done, running=Running(runs, skipped))


@router.get("/bokeh.js")
def charting_library() -> Response:
    forever = {"Cache-Control": "private, max-age=31536000, immutable"}  # pages put its digest into the address
    return Response(scripts.bokeh().text, headers=HEADERS | forever, media_type="text/javascript")


def _live_page(request: Request, visitor: Visitor, entries: Sequence[RunEntry], status: LiveStatus) -> Response:
    return html_page(request, "live_run", run=live_run(request, visitor, entries, status))


def _report_page(request: Request, visitor: Visitor, entries: Sequence[RunEntry], benchmark: str, run: str) -> Response:
    stored, summary = visitor.open(benchmark, run)
    manifest, metrics, band, skipped = published(stored), None, Band(), list[str]()
    with noting_damage(skipped):
        metrics = stored.training_metrics(manifest)
    if metrics:
        band = baseline_band(visitor.store, stored.benchmark, summary.verdict.baseline, entries, metrics.names())
    logs = {} if summary.results else _ends_of_logs(stored, manifest, skipped)
    offer = offer_for_run(visitor, stored, summary, skipped)
    values = shared_values(request) | {"manifest": manifest, "logs": logs, "offer": offer}
    page = render_report(summary, metrics, "web/report.html", band=band, skipped=skipped, **values)
    return HTMLResponse(page, headers=HEADERS)


def _ends_of_logs(stored: StoredRun, manifest: Manifest, skipped: list[str]) -> dict[str, str]:
    """Return the end of each log by its name, and add to `skipped` those that cannot be read."""
    ends = {}
    for name in (name for name in manifest.files if name.startswith(LOGS)):
        with noting_damage(skipped):
            text = stored.read(name, manifest).decode(errors="replace")
            ends[name.removeprefix(LOGS)] = plain(text[-LOG_CHARACTERS:])
    return ends
