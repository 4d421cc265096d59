"""Learn from vLLM's own metrics how many episodes keep a replica busy. That depends on the model and the replies."""

import math
import re
import time
from contextlib import suppress

import httpx

from trinity_ops.stages.serve import guard

READ_EVERY_SECONDS = 0.5
MIN_QUEUE, QUEUE_SHARE = 8, 0.25  # that is kept waiting: in requests, and as a share of those that are being worked on

_WAITING = re.compile(r"^vllm:num_requests_waiting(?:\{.*\})? (\S+)$", re.MULTILINE)


def waiting_requests(metrics: str) -> int | None:
    """Return the length of the server's queue, from the text of its /metrics."""
    gauges = _WAITING.findall(metrics)
    return round(sum(map(float, gauges))) if gauges else None


def useful_depth(running: int, waiting: int) -> int:
    """Return how many episodes keep a short queue at a server that has `running` of them, with `waiting` queued."""
    served = max(0, running - waiting)
    return served + max(MIN_QUEUE, math.ceil(QUEUE_SHARE * served) if waiting else served)


class QueueGauge:
    """Episodes that only stand in one replica's queue could be running on another."""

    def __init__(self, base_url: str, model: str, most: int) -> None:
        headers = guard.secret_headers(base_url, model)
        self._http = httpx.Client(base_url=base_url.removesuffix("/v1"), headers=headers, timeout=1, trust_env=False)
        self._most = self._depth = most
        self._read_at = time.monotonic()

    def depth(self, running: int) -> int:
        """Return how many episodes the replica should hold. While its queue cannot be read, that is the most."""
        if time.monotonic() - self._read_at > READ_EVERY_SECONDS:
            waiting = None
            with suppress(httpx.HTTPError, ValueError):
                waiting = waiting_requests(self._http.get("/metrics").text)
            self._depth = self._most if waiting is None else min(self._most, useful_depth(running, waiting))
            self._read_at = time.monotonic()
        return self._depth

    def close(self) -> None:
        self._http.close()
