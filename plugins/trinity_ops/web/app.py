"""The application that Airflow mounts: its routes, and its pages for errors."""

from fastapi import Depends, FastAPI, Request
from fastapi.responses import Response
from starlette.exceptions import HTTPException as AnyHTTPException

from trinity_ops.base.errors import OpsError
from trinity_ops.store.folder import MissingStore
from trinity_ops.web import comparison, downloads, history, run_page, studies
from trinity_ops.web.access import Visitor
from trinity_ops.web.pages import html_page

app = FastAPI(dependencies=[Depends(Visitor)], openapi_url=None)
for module in (history, run_page, downloads, comparison, studies):
    app.include_router(module.router)


@app.exception_handler(AnyHTTPException)
def _refusal(request: Request, error: AnyHTTPException) -> Response:
    return html_page(request, "message", error.status_code, message=error.detail)


@app.exception_handler(MissingStore)
def _no_store(request: Request, error: MissingStore) -> Response:
    return html_page(request, "message", message=str(error))  # not a failure: every new site starts so


@app.exception_handler(OpsError)
@app.exception_handler(OSError)
def _failure(request: Request, error: Exception) -> Response:
    return html_page(request, "message", 502, message=str(error))
