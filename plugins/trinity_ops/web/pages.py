"""What every page shares. Pages are rendered from the summary: HTML from the store is only ever a download."""

from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from trinity_ops.records.run_folder import started_at
from trinity_ops.reports.render import SECURITY_POLICY, render
from trinity_ops.web.access import Visitor

HEADERS = {
    "Content-Security-Policy": f"{SECURITY_POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

LoggedIn = Annotated[Visitor, Depends()]


def html_page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(f"web/{template}.html", **shared_values(request), **values), status, HEADERS)


def shared_values(request: Request) -> dict[str, Any]:
    return {"root": request.scope["root_path"], "started_at": started_at}
