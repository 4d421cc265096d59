"""Post JSON to an OpenAI-compatible server, with the retries and the errors of the `openai` client.

That client takes three times the CPU for a request, and its pool looks at every connection each time.
"""

import json
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx
import openai
import tenacity
import urllib3
from pydantic import BaseModel

from trinity_ops.stages.serve.endpoints import api_key, is_loopback

RETRIES = 3
CONNECT_SECONDS = 30
KEPT_CONNECTIONS = 1024  # more than the threads that share a client, so none is closed for lack of room
LONGEST_RETRY_AFTER = 120

_ONLY_REDIRECTS = urllib3.Retry(total=None, connect=0, read=0, other=0, redirect=10, respect_retry_after_header=False)
_STATUS_ERRORS: dict[int, type[openai.APIStatusError]] = {
    400: openai.BadRequestError,
    401: openai.AuthenticationError,
    403: openai.PermissionDeniedError,
    404: openai.NotFoundError,
    409: openai.ConflictError,
    422: openai.UnprocessableEntityError,
    429: openai.RateLimitError,
}
_backoff = tenacity.wait_exponential(multiplier=0.5) + tenacity.wait_random(0, 0.25)


class JsonClient:
    """Any number of threads may share one."""

    def __init__(self, base_url: str) -> None:
        self._connections = _connections_to(base_url)
        self._headers = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "trinity-ops"}
        login = _login_in(base_url)
        self._headers |= urllib3.make_headers(basic_auth=login) if login else {"Authorization": f"Bearer {api_key()}"}

    def post(self, url: str, body: dict[str, Any], seconds: float) -> Any:
        """Send one request, and return the reply's JSON, or its text if it is no JSON."""
        try:
            response = self._connections.urlopen(
                "POST",
                url,
                body=json.dumps(body, default=_as_json).encode(),
                headers=self._headers,
                timeout=urllib3.Timeout(connect=min(CONNECT_SECONDS, seconds), read=seconds),
                retries=_ONLY_REDIRECTS,
            )
        except urllib3.exceptions.HTTPError as error:
            request: Any = httpx.Request("POST", url)
            if isinstance(error, urllib3.exceptions.ReadTimeoutError):
                raise openai.APITimeoutError(request) from error
            raise openai.APIConnectionError(request=request) from error
        if response.status >= 300:
            raise _status_error(url, response)
        return _parsed(response.data)


def _connections_to(url: str) -> urllib3.PoolManager:
    """Return a pool that goes through the proxy that the environment names for this address, if any."""
    address, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or is_loopback(url) or urllib.request.proxy_bypass(address.netloc.rpartition("@")[2]):
        return urllib3.PoolManager(maxsize=KEPT_CONNECTIONS)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.make_headers(proxy_basic_auth=_login_in(proxy))
    return urllib3.ProxyManager(proxy, proxy_headers=login, maxsize=KEPT_CONNECTIONS)


def _login_in(url: str) -> str | None:
    address = urlsplit(url)
    return f"{unquote(address.username)}:{unquote(address.password or '')}" if address.username else None


def _as_json(value: object) -> Any:
    """Let a workflow send back the client's own objects, such as a reply's tool calls."""
    if not isinstance(value, BaseModel):
        raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
    return value.model_dump(mode="json", exclude_unset=True, by_alias=True)


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        return data.decode(errors="replace")


def _status_error(url: str, response: urllib3.BaseHTTPResponse) -> openai.APIStatusError:
    body = _parsed(response.data)
    details = body.get("error", body) if isinstance(body, dict) else body
    message = details.get("message") if isinstance(details, dict) else None
    cause = message or response.data.decode(errors="replace")[:1000]
    # The body is unpacked already, so the header that says how it was packed would mislead.
    headers = {name: value for name, value in response.headers.items() if name.lower() != "content-encoding"}
    raw_headers = httpx.Headers(headers, encoding="latin-1")
    copy: Any = httpx.Response(
        response.status, headers=raw_headers, content=response.data, request=httpx.Request("POST", url)
    )
    otherwise = openai.InternalServerError if response.status >= 500 else openai.APIStatusError
    error_class = _STATUS_ERRORS.get(response.status, otherwise)
    return error_class(f"Error code: {response.status} - {cause}", response=copy, body=details)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code in (408, 409, 429) or error.status_code >= 500
    return isinstance(error, openai.APIConnectionError)


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    """Wait as long as the server asks for, and otherwise longer each time."""
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, openai.APIStatusError):
        for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if (seconds := float(error.response.headers[header]) / per_second) > 0:
                    return min(seconds, LONGEST_RETRY_AFTER)
    return _backoff(state)


retrying_transient_errors = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient),
    wait=_seconds_to_wait,
    stop=tenacity.stop_after_attempt(1 + RETRIES),
    reraise=True,
)
