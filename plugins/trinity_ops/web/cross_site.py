"""Refuse a change that another site's page asks for.

Airflow's cookie does not see to that. It is `SameSite=Lax`, and so goes along from any other port or subdomain.
"""

from urllib.parse import urlsplit

from airflow.sdk import conf
from fastapi import HTTPException, Request


async def refuse_cross_site(request: Request) -> None:
    if request.method not in ("GET", "HEAD") and not _is_our_own(request):
        raise HTTPException(403, "This request did not come from Airflow's own pages, so nothing was changed.")


def _is_our_own(request: Request) -> bool:
    """Go by the headers that only the browser can set."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):  # sent over HTTPS and to loopback
        return site == "same-origin"
    if origin := headers.get("origin"):
        public = urlsplit(conf.get("api", "base_url", fallback=""))  # a proxy may have changed the Host header
        return origin in (f"{public.scheme}://{public.netloc}", f"{request.url.scheme}://{request.url.netloc}")
    return headers.get("authorization", "").lower().startswith("bearer ")  # a program, with a token of its own
