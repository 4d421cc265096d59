"""The cluster as a job sees it from inside: its nodes, their GPUs, and the actors that must not be left behind."""

import logging
import secrets
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.cluster import ray_internals
from trinity_ops.config.gpu_split import ClusterShape
from trinity_ops.config.plan import Plan

WORKER_SECONDS = 120  # for a worker process to start on a node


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

    namespace = f"{owner}-{secrets.token_hex(3)}"
    _join(namespace)
    try:
        end_actors()
        yield namespace
    finally:
        end_actors()
        ray.shutdown()


def gpus_on(nodes: list[dict[str, Any]]) -> list[int]:
    return sorted((int(node["Resources"].get("GPU", 0)) for node in nodes), reverse=True)


def check_shape(shape: ClusterShape, nodes: list[dict[str, Any]]) -> None:
    """Refuse a cluster that is too small. On one, Trinity's engines would wait for ever and its trainer raise."""
    if not shape.fits(present := gpus_on(nodes)):
        raise OpsError(
            f"The run needs {shape.nodes} node(s) with {shape.gpus_each} GPUs each, but the cluster's nodes have "
            f"{present}. Set node_num and gpu_per_node, or a server's tp_size, to fit, or add the nodes."
        )


def count_gpus() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


def autoscales() -> bool:
    """Whether an autoscaler adds nodes on demand. Ray does not say, and runs a read-only one on fixed clusters too."""
    if not ray_internals.has_monitor():
        return False
    look = ray.remote(num_cpus=0, resources=ray_internals.ON_THE_HEAD)(ray_internals.monitor_here_is_read_only)
    try:
        return not ray.get(look.remote(), timeout=WORKER_SECONDS)
    except ray.exceptions.RayError as error:
        raise Transient(f"On Ray's head: {_did_not_run(error)}") from None


def _did_not_run(error: Exception) -> str:
    return f"Our check did not run there: {str(error).strip().splitlines()[-1]}. Is trinity-ops installed?"


def describe_hardware(plan: Plan) -> dict[str, Any]:
    """Describe the GPUs that a run uses.

    The shape is the run's own, so that a cluster which merely grew still counts as the same hardware.
    """
    with_gpus = [node for node in alive_nodes() if plan.profile == "gpu" and node["Resources"].get("GPU")]
    kinds = sorted({node["Labels"].get("ray.io/accelerator-type", "unknown") for node in with_gpus})
    return plan.cluster._asdict() | {"gpus": kinds}


def alive_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def check_shared(path: Path, nodes: list[dict[str, Any]]) -> None:
    """Refuse nodes that lack a file or folder which this one has."""
    others = [node for node in nodes if node["NodeID"] != ray.get_runtime_context().get_node_id()]
    missing = f"There is no {path}. Put it on storage that all nodes mount."
    for name, problem in on_each_node(lambda: None if path.exists() else missing, others, WORKER_SECONDS):
        if problem:
            # A check that did not run may have met a node that is dying.
            raise (OpsError if problem == missing else Transient)(f"On the node {name}: {problem}")


def on_each_node(
    find_problem: Callable[[], str | None], nodes: list[dict[str, Any]], seconds: float
) -> Iterator[tuple[str, str | None]]:
    """Run a check on all nodes at once. Yield each node's name with the problem found there, if any."""
    # Its worker exits, and frees torch. Ray takes only a plain function.
    check = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(lambda: find_problem())
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    started = [check.options(scheduling_strategy=place).remote() for place in places]
    for node, pending in zip(nodes, started, strict=True):
        try:
            problem = ray.get(pending, timeout=seconds)
        except ray.exceptions.RayError as error:
            problem = _did_not_run(error)
        yield f"{node['NodeName']} ({node['NodeID'][:8]})", problem


def pinned_to(node_id: str) -> dict[str, Any]:
    """Return the options of a task or an actor that runs on that node, takes no CPU, and may start programs."""
    place = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": place, "runtime_env": ray_internals.SPARES_CHILDREN}


@contextmanager
def raising_its_error() -> Iterator[None]:
    """Raise a task's own failure as if it had run here, and the loss of its process or its node as transient."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, OpsError | OSError | ModuleNotFoundError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise Transient(f"Its process or its node was lost ({type(error).__name__}).") from None
