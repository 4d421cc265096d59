"""What every page shares. Pages are rendered from the summary: HTML from the store is only ever a download."""

from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from trinity_ops.records.run_folder import started_at
from trinity_ops.records.summary import Origin
from trinity_ops.reports.render import render
from trinity_ops.reports.scripts import security_policy
from trinity_ops.shipped import PAGES_PREFIX
from trinity_ops.web.access import Visitor

HEADERS = {
    "Content-Security-Policy": f"{security_policy()}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

LoggedIn = Annotated[Visitor, Depends()]


def html_page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(f"web/{template}.html", **shared_values(request), **values), status, HEADERS)


def shared_values(request: Request) -> dict[str, Any]:
    root = request.scope["root_path"]
    return {"root": root, "started_at": started_at, "in_airflow": partial(_in_airflow, root)}


def _in_airflow(root: str, origin: Origin, task_id: str | None = None) -> str:
    """Return the address of a DAG run in Airflow's own UI, or of the log of one of its tasks."""
    parts = ["dags", origin.dag_id, "runs", origin.run_id]
    if task_id:
        parts += ["tasks", task_id, *(["mapped", str(origin.map_index)] if origin.map_index >= 0 else [])]
    return "/".join([root.removesuffix(PAGES_PREFIX), *(quote(part, safe="") for part in parts)])
