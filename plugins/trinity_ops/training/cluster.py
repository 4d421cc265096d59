"""The training driver's own dealings with Ray: waiting for the GPUs, and leaving nothing behind."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray

from trinity_ops.config.plan import Plan
from trinity_ops.errors import OpsError

log = logging.getLogger(__name__)

GPU_WAIT_SECONDS = 6 * 3600


@contextmanager
def connected(namespace: str) -> Iterator[None]:
    """Join the cluster. On leaving, end Trinity's detached actors, which outlive its driver."""
    try:
        ray.init(address="auto", namespace=namespace, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise OpsError(
            "No Ray cluster is running here. Start one and set RAY_ADDRESS, or use `trinity-ops run`."
        ) from error
    try:
        yield
    finally:
        for name in ray.util.list_named_actors():
            with suppress(ValueError):  # it ended meanwhile
                ray.kill(ray.get_actor(name))
        ray.shutdown()


def check_shape(plan: Plan) -> None:
    """Started with too few, Trinity's engines wait forever and its trainer raises."""
    nodes, each = plan.count("cluster.node_num"), plan.count("cluster.gpu_per_node")
    present = sorted((int(node["Resources"].get("GPU", 0)) for node in alive_nodes()), reverse=True)
    if sum(gpus >= each for gpus in present) < nodes:
        raise OpsError(
            f"The run needs {nodes} node(s) with {each} GPUs each, but the cluster's nodes have {present}. "
            "Set node_num and gpu_per_node to fit, or add the nodes."
        )


def wait_for_gpus(plan: Plan) -> None:
    nodes, each = plan.count("cluster.node_num"), plan.count("cluster.gpu_per_node")
    started, announced = time.monotonic(), False
    while (
        sum(free.get("GPU", 0) >= each for free in ray._private.state.available_resources_per_node().values()) < nodes
    ):
        if time.monotonic() - started > GPU_WAIT_SECONDS:
            raise OpsError(f"Other jobs held the GPUs for {GPU_WAIT_SECONDS // 3600} hours, so training never started.")
        if not announced:
            log.info("Waiting for other jobs to free %d x %d GPUs", nodes, each)
            announced = True
        time.sleep(2)


def describe_hardware(plan: Plan) -> dict[str, Any]:
    kinds: Counter[str] = Counter()
    for node in alive_nodes():
        if plan.profile == "gpu" and (gpus := int(node["Resources"].get("GPU", 0))):
            kinds[node["Labels"].get("ray.io/accelerator-type", "unknown")] += gpus
    return {"nodes": len(alive_nodes()), "gpus": dict(kinds)}


def alive_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
