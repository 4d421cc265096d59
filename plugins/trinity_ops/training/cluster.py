"""The training driver's own dealings with Ray: waiting for the GPUs, and leaving nothing behind."""

import logging
import secrets
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import ray

from trinity_ops.config.plan import Plan
from trinity_ops.errors import OpsError, Transient
from trinity_ops.jobs.turns import WAITING

log = logging.getLogger(__name__)

GPU_WAIT_SECONDS = 6 * 3600


def _join(namespace: str | None = None) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address="auto", namespace=namespace, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise OpsError(
            "No Ray cluster is running here. Start one and set RAY_ADDRESS, or use `trinity-ops run`."
        ) from error
    signal.signal(signal.SIGTERM, handler)  # Ray's treats it as a crash, and can cut our clean-up short


@contextmanager
def connected(owner: str) -> Iterator[str]:
    """Join the cluster, and yield a new namespace, so that an earlier try's actors cannot answer for this one's.

    Trinity's detached actors outlive its driver. So those of all of `owner`'s tries are ended, before and after.
    """

    def end_actors() -> None:
        for actor in ray.util.list_named_actors(all_namespaces=True):
            if actor["namespace"].rpartition("-")[0] == owner:
                with suppress(ValueError):  # it ended meanwhile
                    ray.kill(ray.get_actor(**actor))

    _join(namespace := f"{owner}-{secrets.token_hex(3)}")
    try:
        end_actors()
        yield namespace
    finally:
        end_actors()
        ray.shutdown()


class Shape(NamedTuple):
    nodes: int
    gpus_each: int

    @classmethod
    def of(cls, plan: Plan) -> "Shape":
        return cls(*plan.cluster)

    def check(self, nodes: list[dict[str, Any]]) -> None:
        """Started with too few, Trinity's engines wait forever and its trainer raises."""
        present = sorted((int(node["Resources"].get("GPU", 0)) for node in nodes), reverse=True)
        if not self._fits(present):
            raise Transient(  # after a restart of the head, the workers take a moment to rejoin
                f"The run needs {self.nodes} node(s) with {self.gpus_each} GPUs each, but the cluster's nodes have "
                f"{present}. Set node_num and gpu_per_node to fit, or add the nodes."
            )

    def wait_until_free(self) -> None:
        """From jobs that take no turns: servers, and other people's."""
        started, announced = time.monotonic(), False
        while not self._fits(free.get("GPU", 0) for free in ray._private.state.available_resources_per_node().values()):
            if time.monotonic() - started > GPU_WAIT_SECONDS:
                raise OpsError(
                    f"Other jobs held the GPUs for {GPU_WAIT_SECONDS // 3600} hours, so training never began."
                )
            if not announced:
                log.info("%s: other jobs must free %d x %d of them", WAITING, *self)
                announced = True
            time.sleep(2)

    def _fits(self, gpus_by_node: Iterable[float]) -> bool:
        return sum(gpus >= self.gpus_each for gpus in gpus_by_node) >= self.nodes


def count_gpus() -> int:
    if not ray.is_initialized():
        _join()
    return int(ray.cluster_resources().get("GPU", 0))


def describe_hardware(plan: Plan) -> dict[str, Any]:
    """The shape is the run's own, so that a cluster which merely grew still counts as the same hardware."""
    with_gpus = [node for node in alive_nodes() if plan.profile == "gpu" and node["Resources"].get("GPU")]
    kinds = sorted({node["Labels"].get("ray.io/accelerator-type", "unknown") for node in with_gpus})
    return Shape.of(plan)._asdict() | {"gpus": kinds}


def alive_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
