"""What every client of an endpoint needs to know."""

import os
from urllib.parse import urlsplit

from trinity_ops.processes.children import LOOPBACK


def api_key() -> str:
    """Not OPENAI_API_KEY, which would then be sent to whatever endpoint is named."""
    return os.environ.get("TRINITY_OPS_API_KEY", "none")


def is_loopback(url: str) -> bool:
    """No proxy can reach it."""
    return urlsplit(url).hostname in (LOOPBACK, "localhost")
