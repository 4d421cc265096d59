"""The application that Airflow mounts: its routes, and its pages for errors."""

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse, Response
from starlette.exceptions import HTTPException as AnyHTTPException

from trinity_ops.base.errors import OpsError
from trinity_ops.store.folder import MissingStore
from trinity_ops.web import actions, comparison, downloads, explorer, history, overview, run_page, studies
from trinity_ops.web.access import Visitor
from trinity_ops.web.cross_site import refuse_cross_site
from trinity_ops.web.login import NotLoggedIn, is_opening_a_page, login_url
from trinity_ops.web.pages import HEADERS, html_page

app = FastAPI(dependencies=[Depends(refuse_cross_site), Depends(Visitor)], openapi_url=None)
for module in (overview, history, run_page, downloads, comparison, actions, explorer, studies):
    app.include_router(module.router)


@app.exception_handler(NotLoggedIn)
def _login(request: Request, error: NotLoggedIn) -> Response:
    if is_opening_a_page(request):
        return RedirectResponse(login_url(request), 303, HEADERS)
    message = "You are not logged in, or your session has ended. Nothing was changed."
    return html_page(request, "message", 401, message=message, link=("Log in", login_url(request)))


@app.exception_handler(RequestValidationError)
def _bad_request(request: Request, error: RequestValidationError) -> Response:
    problems = [f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors()]
    return html_page(request, "message", 400, message=" ".join(problems))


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
