"""Get GPUs for training or for a server: queue, ask, wait and check."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import ray

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.cluster import nodes
from trinity_ops.cluster.leases import GPU_WAIT_SECONDS, WAITING, GpuLease
from trinity_ops.cluster.node_keeper import NODE_ID, keep_nodes
from trinity_ops.cluster.ray_internals import autoscaler_refuses, free_gpus_by_node, nodes_dead_or_alive
from trinity_ops.config.gpu_split import ClusterShape

log = logging.getLogger(__name__)

GRACE_SECONDS = 60  # for workers to rejoin a restarted head, or an autoscaler to change its mind
POLL_SECONDS = 2

Nodes = list[dict[str, Any]]


def acquire(
    shape: ClusterShape,
    lease: GpuLease,
    check: Callable[[Nodes], None],
    node_selector: Mapping[str, str] | None = None,
    enough: ClusterShape | None = None,
) -> None:
    """Return when it is this run's turn, and `shape` is free. Call it while connected, and holding the lease.

    `check` raises if nodes are unfit. It gets a fixed cluster's before the wait, and an autoscaler's once they are up.
    With `enough`, the run queues for all of `shape`, and then makes do with that much of what is there.
    """
    selector, queued_for = dict(node_selector or {}), shape
    autoscales = nodes.autoscales()
    if enough and (lease.ticket_file or not autoscales):  # without its lease, an autoscaler has let its nodes go
        shape = enough
    if not autoscales:
        with lease.off_the_clock():
            _require_shape(shape, selector)
        check(nodes.alive_nodes())
    with ExitStack() as asking:
        with lease.off_the_clock():
            _queue(queued_for, selector, lease, autoscales)
            request = asking.enter_context(_asking_for(shape, selector))
            _wait_for(request, shape, selector, autoscales)
        if autoscales:
            granted = set(ray.util.placement_group_table(request)["bundles_to_node_id"].values())
            if lease.ticket_file:
                keep_nodes(granted, lease.ticket_file)
            own = granted | {ray.get_runtime_context().get_node_id()}
            check([node for node in nodes.alive_nodes() if node["NodeID"] in own])


@contextmanager
def _asking_for(shape: ClusterShape, selector: dict[str, str]) -> Iterator[Any]:
    """Yield a placement group of that shape. Unlike `request_resources`, it is withdrawn when its job is killed."""
    group = ray.util.placement_group(
        [{"GPU": shape.gpus_each}] * shape.nodes,
        strategy="STRICT_SPREAD",
        bundle_label_selector=[selector] * shape.nodes if selector else None,
    )
    try:
        yield group
    finally:
        ray.util.remove_placement_group(group)  # Trinity's actors and the server's replicas reserve the GPUs themselves


def _require_shape(shape: ClusterShape, selector: dict[str, str]) -> None:
    """Refuse a shape that a fixed cluster lacks. A retry can help only if the cluster once had it."""
    deadline = time.monotonic() + GRACE_SECONDS
    announce = cache(log.info)
    while not shape.fits(nodes.gpus_on(alive := selected(nodes.alive_nodes(), selector))):
        if time.monotonic() > deadline:
            break
        announce("%s: the cluster lacks %d x %d of them. Its nodes get %d s to join", WAITING, *shape, GRACE_SECONDS)
        time.sleep(POLL_SECONDS)
    try:
        nodes.check_shape(shape, alive)
    except OpsError as error:
        message = f"{error} Only nodes that match {selector} count." if selector else str(error)
        if shape.fits(nodes.gpus_on(selected(nodes_dead_or_alive(), selector))):
            raise Transient(f"{message} Some of its nodes were lost.") from None
        raise OpsError(message) from None


def selected(candidates: Nodes, selector: Mapping[str, str]) -> Nodes:
    """Return the nodes that match Ray's label selector, whose values are `a`, `!a`, `in(a,b)` or `!in(a,b)`."""

    def matches(label: str | None, wanted: str) -> bool:
        listed = wanted.removeprefix("!")
        values = listed[3:-1].split(",") if listed.startswith("in(") else [listed]
        return (label in [value.strip() for value in values]) != wanted.startswith("!")

    return [node for node in candidates if all(matches(node["Labels"].get(key), selector[key]) for key in selector)]


def _queue(shape: ClusterShape, selector: dict[str, str], lease: GpuLease, autoscales: bool) -> None:
    """Wait for the runs ahead. If they leave no room, an autoscaler is asked for nodes beside theirs."""
    with ExitStack() as asking:

        @cache
        def ask_for_new_nodes() -> None:
            present = ",".join(node["NodeID"] for node in nodes.alive_nodes())
            asking.enter_context(_asking_for(shape, {NODE_ID: f"!in({present})"} | selector))

        lease.wait(shape.gpus, nodes.count_gpus, ask_for_new_nodes if autoscales else None)


def _wait_for(request: Any, shape: ClusterShape, selector: dict[str, str], autoscales: bool) -> None:
    """Wait for new nodes, and for GPUs that are held without a lease: by servers, and by other people's jobs."""
    started = last_hope = time.monotonic()
    announce = cache(log.info)
    while not request.wait(POLL_SECONDS):
        if not autoscales:
            _require_shape(shape, selector)  # a node may have been lost meanwhile
        # While GPUs are in use, it may refuse only because it is at its limit.
        elif not autoscaler_refuses(request.id.hex()) or sum(free_gpus_by_node().values()) < nodes.count_gpus():
            last_hope = time.monotonic()
        elif time.monotonic() - last_hope > GRACE_SECONDS:
            raise OpsError(
                f"The run needs {shape.nodes} node(s) with {shape.gpus_each} GPUs each, which the autoscaler may not "
                "add. Set node_num and gpu_per_node, or a server's tp_size, to fit, or raise its limits."
            )
        awaited = "the autoscaler must add or other jobs free" if autoscales else "other jobs must free"
        if time.monotonic() - started > GPU_WAIT_SECONDS:
            raise OpsError(f"Waited {GPU_WAIT_SECONDS // 3600} hours for {shape.gpus} GPUs, which {awaited}.")
        announce("%s: %s %d x %d of them", WAITING, awaited, *shape)
