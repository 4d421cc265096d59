"""Time a server under a fixed load. The episodes would not do: their length changes as a model learns."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import quantiles
from typing import Any, NamedTuple

import httpx

from trinity_ops.base import provenance
from trinity_ops.base.errors import OpsError
from trinity_ops.base.waiting import waiting_for
from trinity_ops.records.scores import ServingSpeed
from trinity_ops.stages.serve.endpoints import api_key, is_loopback


class Load(NamedTuple):
    at_once: int
    requests: int
    tokens: int  # in each prompt, and in each reply


REQUEST_SECONDS = 600  # the replies are short
LOADS = {"gpu": Load(64, 256, 128), "cpu": Load(8, 16, 12)}


def measure_speed(base_url: str, model: str, load: Load) -> ServingSpeed:
    headers = {"Authorization": f"Bearer {api_key()}"}
    local = is_loopback(base_url)
    with httpx.Client(base_url=base_url, headers=headers, timeout=REQUEST_SECONDS, trust_env=not local) as http:

        def ask(tokens: int) -> tuple[int, float]:
            prompt = random.choices(range(10, 250), k=load.tokens)  # new each time, or the prefix cache would help
            request = {"model": model, "prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
            started = time.perf_counter()
            reply: Any = http.post("completions", json=request).raise_for_status().json()
            return reply["usage"]["completion_tokens"], time.perf_counter() - started

        try:
            waiting = waiting_for(f"the timing of {base_url} (limit: {REQUEST_SECONDS} s a request)")
            with waiting, ThreadPoolExecutor(load.at_once) as pool:
                list(pool.map(ask, [2] * load.at_once))  # a warm-up, at the size of batch that follows
                started = time.perf_counter()
                tokens, latencies = zip(*pool.map(ask, [load.tokens] * load.requests), strict=True)
                seconds = time.perf_counter() - started
        except (httpx.HTTPError, ValueError, KeyError) as error:
            raise OpsError(f"{base_url} gave {error!r}.") from error
    cuts = quantiles(latencies, n=20, method="inclusive")
    return ServingSpeed(
        tokens_per_second=sum(tokens) / seconds,
        median_latency=cuts[9],
        p95_latency=cuts[18],
        load=load._asdict(),
        hardware=provenance.this_machine() if local else {},
    )
