"""The private parts of Ray that have no public counterpart. Each has a test that fails if Ray changes it."""

import json
import os
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

# Ray hands a job's runtime environment to its driver in this variable, and so to every actor that the driver starts.
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"

ON_THE_HEAD = {"node:__internal_head__": 0.001}  # as the resources of a task
# A worker that Ray ends kills its children, and so the keeper before it can end the processes under it.
SPARES_CHILDREN = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}  # as a runtime environment
LOOPBACK_RAY_COMMAND = [sys.executable, "-P", "-m", __name__]


def environment_for_actors(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment that gives `variables` to a driver and to all its actors, on every node."""
    job = json.loads(os.environ.get(_JOB_CONFIG, "{}"))
    job.setdefault("runtime_env", {}).setdefault("env_vars", {}).update(variables)
    return {**variables, _JOB_CONFIG: json.dumps(job)}


def free_gpus_by_node() -> dict[str, float]:
    """Return the free GPUs by node id. The public `ray.available_resources` gives only the cluster's total."""
    from ray._private.state import available_resources_per_node

    return {node: free.get("GPU", 0) for node, free in available_resources_per_node().items()}


def nodes_dead_or_alive() -> list[dict[str, Any]]:
    """Return each node's `Resources` and `Labels`. The public `ray.nodes` leaves out a dead node's resources."""
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    known = internal_kv_get_gcs_client().get_all_node_info(timeout=60).values()
    return [{"Resources": dict(node.resources_total), "Labels": dict(node.labels)} for node in known]


def has_monitor() -> bool:
    """Whether an autoscaler's process, of either version and read-only or not, has announced itself."""
    from ray.experimental.internal_kv import _internal_kv_get

    return bool(_internal_kv_get(b"AutoscalerMetricsAddress"))


def monitor_here_is_read_only() -> bool:
    """Whether this node runs the cluster's monitor with no autoscaling config. KubeRay's runs in a sidecar instead."""
    import psutil
    import ray

    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        flags = dict(word.split("=", 1) for word in words if "=" in word)
        is_monitor = any("/autoscaler/" in word and word.endswith("/monitor.py") for word in words)
        if is_monitor and flags.get("--gcs-address", "").endswith(f":{port}"):
            return "--autoscaling-config" not in flags
    return False


def autoscaler_refuses(group_id: str) -> bool:
    """Whether the autoscaler finds no nodes that it may add for a placement group. Only its version 2 tells."""
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    status = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(timeout_s=60))
    return any(group_id in each.details for each in status.autoscaling_state.infeasible_gang_resource_requests)


def count_local_gpus() -> int:
    """Return the GPUs that Ray would find on this machine, without starting it."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager = get_accelerator_manager_for_resource("GPU")
    present = manager.get_current_node_num_accelerators()
    visible = manager.get_current_process_visible_accelerator_ids()
    return int(present if visible is None else min(present, len(visible)))


def _run_ray_command_on_loopback() -> None:
    """The only switch that keeps Ray on loopback also makes `ray start` refuse a second node. Lift that refusal."""
    from ray.scripts import scripts

    scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()


if __name__ == "__main__":
    _run_ray_command_on_loopback()
