"""Ray's real autoscaler, whose nodes are processes on this machine with two logical GPUs each."""

import json
import secrets
from contextlib import contextmanager

import pytest

from tests.support.ports import free_ports
from trinity_ops.base.processes.children import LOOPBACK
from trinity_ops.cli.embedded.ray_nodes import RayHead, _ray_node

HEAD_ID = "f" * 51 + "00000"  # the provider numbers its nodes from here
IDLE_SECONDS = 6


def cluster_config(gcs_port, max_nodes):
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": f"{LOOPBACK}:{gcs_port}",
        "head_node_id": HEAD_ID,
    }
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
    worker = {"CPU": 16, "GPU": 2, "object_store_memory": 2**29}
    steps = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    return {
        "cluster_name": "test",
        "provider": provider | dict.fromkeys(switches, True),
        "max_workers": max_nodes,
        "idle_timeout_minutes": IDLE_SECONDS / 60,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 16}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": max_nodes},
        },
        **{f"{step}_commands": [] for step in steps},
        **{"auth": {}, "docker": {}, "file_mounts": {}, "cluster_synced_files": []},
    }


@contextmanager
def autoscaling_head(folder, max_nodes):
    """With `max_nodes` of 0, the cluster is fixed and has the read-only autoscaler that Ray starts by default."""
    gcs, dashboard, client, metrics = free_ports(4)
    (folder / "cluster.yaml").write_text(json.dumps(cluster_config(gcs, max_nodes)))
    start = [
        *("ray", "start", "--head", f"--node-ip-address={LOOPBACK}", f"--port={gcs}", "--num-gpus=0"),
        *(f"--dashboard-host={LOOPBACK}", f"--dashboard-port={dashboard}", f"--ray-client-server-port={client}"),
        f"--object-store-memory={2**29}",
        *([f"--autoscaling-config={folder}/cluster.yaml"] if max_nodes else []),
    ]
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "AUTOSCALER_METRIC_PORT": str(metrics),
        "CUDA_VISIBLE_DEVICES": "100,101",
    }
    address, token = (LOOPBACK, gcs), secrets.token_hex(32)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        with _ray_node(start, folder / "ray.log", None, address, token) as child:
            patch.undo()
            head = RayHead(child, f"http://{LOOPBACK}:{dashboard}", address, token)
            child.wait_until(lambda: head.count_nodes() > 0, seconds=120)
            yield head
