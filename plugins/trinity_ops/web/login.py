"""Send a user who is not logged in through Airflow's login, and back."""

from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from fastapi import HTTPException, Request

from trinity_ops.airflow_internals import current_user
from trinity_ops.shipped import PAGES_PREFIX


class NotLoggedIn(Exception):
    """The request has no token, or one that Airflow no longer accepts."""


async def logged_in_user(request: Request) -> Any:
    try:
        return await current_user(request)
    except HTTPException as error:  # Airflow's 403 for a bad token must not pass for a lack of rights
        raise NotLoggedIn from error


def is_opening_a_page(request: Request) -> bool:
    """Whether a browser will show the reply. A script or a download would take the login page for its content."""
    headers = request.headers
    return request.method == "GET" and "text/html" in headers.get("accept", "") and "authorization" not in headers


def login_url(request: Request) -> str:
    """Return the address of the login, which leads back to this page or, from a form, to the page with the form."""
    root = request.scope["root_path"]
    if request.method == "GET":
        path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    else:
        _, _, path, query, _ = urlsplit(request.headers.get("referer", ""))
    back = f"{path}?{query}".removesuffix("?") if path.startswith(f"{root}/") else f"{root}/"
    return f"{root.removesuffix(PAGES_PREFIX)}/api/v2/auth/login?{urlencode({'next': back})}"
