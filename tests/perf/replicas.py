"""`trinity-ops evaluate` through Ray on eight scripted replicas, beside one.

Each replica works on 8 requests at once, and queues the rest. A reply takes from 5 ms to 3 s, and 0.1 s at the median.
"""

import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.plans import countdown
from tests.support.replicas import evaluate_through_ray, save_weights, with_capacity
from tests.support.scripted_server import scripted_replica
from trinity_ops.cli.embedded.ray_nodes import ray_head

CAPACITY = 8


def seconds_for(request):
    return min(3, max(0.005, 0.1 * random.Random(request["seed"]).lognormvariate(0, 1.4)))


def replica_noting(moments):
    answer = with_capacity(CAPACITY, seconds_for)

    def reply(request, server):
        moments.append(time.perf_counter())
        text = answer(request, server)
        moments.append(time.perf_counter())
        return text

    return scripted_replica(reply)


def seconds_on(count, head, scratch, weights):
    """Return the time from the first request to the last reply, and that of the whole command."""
    moments, plan = [], countdown(profile="cpu", eval_samples=30)
    flags = [f"--out={scratch}/{count}", "--concurrency=256", *(f"--weights={k}={v}" for k, v in weights.items())]
    with ExitStack() as stack:
        servers = [stack.enter_context(replica_noting(moments)) for _ in range(count)]
        started = time.perf_counter()
        done = evaluate_through_ray(head, servers, plan, *flags)
        in_all = time.perf_counter() - started
    assert done.returncode == 0 and len(moments) == 2 * 6000, done.stderr
    return max(moments) - min(moments), in_all


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ray_head(Path(scratch, "ray.log"), logical_gpus=0) as head:
        weights = save_weights(Path(scratch), ("base", "trained"))
        eight, one = (seconds_on(count, head, scratch, weights) for count in (8, 1))
    for label, ours, theirs in zip(("6,000 episodes", "the whole command"), eight, one, strict=True):
        print(f"{label}: {ours:.1f} s on eight replicas; {theirs:.1f} s on one: {theirs / ours:.2f}x")
