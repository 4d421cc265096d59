"""The serve stage as a Ray job: get the GPUs, start a replica on each, and hold the run's lease until stopped."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.cluster import nodes
from trinity_ops.cluster.acquire import Nodes, acquire, selected
from trinity_ops.cluster.leases import GpuLease
from trinity_ops.config.gpu_split import ClusterShape
from trinity_ops.records.run import Run
from trinity_ops.stages.serve.endpoints import Address
from trinity_ops.stages.serve.replicas import find_room, replicas


def serve_on_cluster(
    settings: dict[str, Any],
    run: Run | None,
    lease: GpuLease,
    node_selector: Mapping[str, str],
    logs: Path | None,
    idle_limit: float | None,
    when_ready: Callable[[list[Address]], None],
) -> None:
    """Serve on all the GPUs of `run`, or without one as a single replica. `settings` are those of `serving`."""
    settings = {"tp_size": 1} | settings
    tp_size = settings["tp_size"]
    shape = run.require_server().shape(tp_size) if run else ClusterShape(1, tp_size)
    # A CPU's logical GPUs are the same cores, and one port serves one replica.
    is_one_a_node = settings.get("profile") == "cpu" or settings.get("port")
    replicas_each = 1 if is_one_a_node else shape.gpus_each // tp_size
    with nodes.connected("serve"), replicas() as started:
        # Hours of training must not go unscored because a node has since been lost or taken.
        enough = ClusterShape(1, tp_size) if run and run.training else shape
        check = partial(_check_nodes, Path(settings["model"]), tp_size, node_selector)
        acquire(shape, lease, check, node_selector, enough)
        addresses = started.start(settings, find_room(shape.nodes, replicas_each, tp_size, node_selector), logs)
        lease.placed()
        when_ready(addresses)
        started.run_until(partial(_is_unused, logs, idle_limit, time.time()))
    raise OpsError(f"No evaluation has used the server for {idle_limit:g} s.")


def _check_nodes(model: Path, tp_size: int, node_selector: Mapping[str, str], candidates: Nodes) -> None:
    if model.is_absolute() and model.exists():  # otherwise it is a hub's model, or on the server's node alone
        able = [node for node in selected(candidates, node_selector) if node["Resources"].get("GPU", 0) >= tp_size]
        nodes.check_shared(model, able)


def _is_unused(logs: Path | None, seconds: float | None, ready_since: float) -> bool:
    """An evaluation that is running writes to its log at least every few minutes."""
    if not (logs and seconds):
        return False
    last_use = ready_since
    with suppress(OSError):
        last_use = max(last_use, (logs / "evaluate.log").stat().st_mtime)
    return time.time() - last_use > seconds
