"""Find our server again after it died.

A restarted server holds its first weights, not the swapped ones. So it answers to a new name, `<name>-<n>`, and a
request meant for the old one fails instead of being answered by the wrong weights.
"""

import logging
import socket
import time
from contextlib import suppress

import httpx

from trinity_ops.base.errors import OpsError
from trinity_ops.base.waiting import waiting_for
from trinity_ops.stages.serve.endpoints import Address

log = logging.getLogger(__name__)

START_SECONDS = 1800  # a large model on slow storage, with compilation


def first_name(name: str) -> str:
    """Return the name that a server had before any restart."""
    return "-".join(name.split("-")[:2])


def _address(name: str) -> str:
    return "\0" + first_name(name)[:100]  # abstract: it goes with its process


def announce(name: str) -> socket.socket:
    """Open a socket that tells, for as long as it is open, that the server `name` is up or on its way."""
    beacon = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    beacon.bind(_address(name))
    return beacon


def current_name(base_url: str, name: str) -> str:
    """Wait for a server of ours on this machine to answer, and return its name now. Any other keeps `name`."""
    told, deadline = False, time.monotonic() + START_SECONDS
    with waiting_for(f"the server at {base_url} to come back (limit: {START_SECONDS} s)"):
        while is_ours(name):
            with suppress(httpx.HTTPError, ValueError, KeyError):
                now = str(httpx.get(f"{base_url}/models", trust_env=False).json()["data"][0]["id"])
                if _address(now) != _address(name):
                    break
                if answers(base_url, now):
                    return now
            if time.monotonic() > deadline:
                raise OpsError(
                    f"The server at {base_url} hangs: it has not answered for {START_SECONDS} s. See its log."
                )
            if not told:
                log.warning("The server is not answering. Waiting for it to come back")
                told = True
            time.sleep(1)
    return name


def answers(base_url: str, name: str, seconds: float = 60) -> bool:
    """Whether a real completion comes back under `name`.

    `/health` can pass while completions fail, and an older server on the port would pass it too.
    """
    try:
        request = {"model": name, "prompt": "Hello", "max_tokens": 1}
        reply = httpx.post(f"{base_url}/completions", json=request, timeout=seconds, trust_env=False)
        return bool(reply.json()["model"] == name and reply.json()["usage"]["completion_tokens"] == 1)
    except (httpx.HTTPError, ValueError, KeyError):
        return False


def is_ours(name: str) -> bool:
    """Whether `serve` runs it on this machine."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return name.startswith("trinity-") and probe.connect_ex(_address(name)) == 0


def is_ours_anywhere(address: Address) -> bool:
    """Whether `serve` runs it, here or on a node of the cluster."""
    return address.node_id is not None or is_ours(address.model)
