import json
import os
import subprocess
import sys

import pytest

from trinity_ops.base.processes import rendezvous
from trinity_ops.cli.embedded.ray_nodes import ray_head

# Two actors meet as verl's workers do. One then opens stores as vLLM and Trinity's weight sync do.
ON_THE_CLUSTER = """
import json, os, ray
from trinity_ops.base.processes.ports import reserved_port

@ray.remote
def meet(rank, port):
    import psutil, torch, torch.distributed as dist
    assert "TRINITY_OPS_CPU" not in os.environ
    host = ray.util.get_node_ip_address()
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
    dist.init_process_group("gloo", rank=rank, world_size=2)
    dist.all_reduce(total := torch.ones(1))
    stores = [dist.TCPStore(host_name=host, port=0, is_master=True, use_libuv=libuv) for libuv in (True, False)]
    if rank == 0:
        stores.append(dist.TCPStore(host, port, None, True, multi_tenant=True))  # shares the first one's port
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    dist.barrier()
    return total.item(), [sorted(each.ip for each in listening if each.port == store.port) for store in stores]

ray.init(address="auto")
with reserved_port() as port:
    print(json.dumps(ray.get([meet.remote(rank, port) for rank in range(2)])))
"""


@pytest.mark.stack
def test_on_an_embedded_ray_torch_listens_on_loopback_without_the_cpu_profile(tmp_path):
    with ray_head(tmp_path / "ray.log") as head:
        env = os.environ | {"RAY_ADDRESS": "{}:{}".format(*head.address), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": head.token}
        printed = subprocess.check_output([sys.executable, "-c", ON_THE_CLUSTER], env=env, text=True, timeout=120)
    assert json.loads(printed.splitlines()[-1]) == [[2, [["127.0.0.1"]] * 3], [2, [["127.0.0.1"]] * 2]]


def test_torch_is_left_alone_on_any_other_cluster():
    from torch.distributed import TCPStore

    rendezvous.torch_plugin()
    assert TCPStore.__init__.__module__ != rendezvous.__name__
