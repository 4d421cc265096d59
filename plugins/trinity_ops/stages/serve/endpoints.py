"""What every client of an endpoint needs to know."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from trinity_ops.base.processes.children import LOOPBACK


class Address(NamedTuple):
    base_url: str
    model: str  # the name that it serves its model under
    node_id: str | None = None  # of the Ray node whose loopback it listens on, for a replica that a job started


def api_key() -> str:
    """Return our own key, and never OPENAI_API_KEY, which would then be sent to whatever endpoint is named."""
    return os.environ.get("TRINITY_OPS_API_KEY", "none")


def is_loopback(url: str) -> bool:
    """Whether the address is this machine's, which no proxy can reach."""
    return urlsplit(url).hostname in (LOOPBACK, "localhost")
