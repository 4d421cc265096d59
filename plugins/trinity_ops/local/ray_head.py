"""A one-node Ray cluster of our own: on loopback, behind a token, and gone when we are."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from trinity_ops.processes import LOOPBACK, Child, free_ports, running

# Logical CPUs only admit actors: verl reserves three for each trainer rank, and most actors sit idle.
LOGICAL_CPUS = 16
OBJECT_STORE_BYTES_ON_CPU = 2**30


@dataclass(frozen=True)
class RayHead:
    child: Child
    url: str
    token: str = field(repr=False)

    def takes_jobs(self) -> bool:
        """The dashboard answers before the node's job agent has registered, and until then a submit would stall."""
        try:
            reply = httpx.get(
                f"{self.url}/api/v0/nodes", headers={"Authorization": f"Bearer {self.token}"}, trust_env=False
            )
        except httpx.TransportError:
            return False
        return reply.is_success and bool(reply.json()["data"]["result"]["result"])


def count_gpus() -> int:
    """The GPUs that Ray will find here."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager = get_accelerator_manager_for_resource("GPU")
    present, visible = (
        manager.get_current_node_num_accelerators(),
        manager.get_current_process_visible_accelerator_ids(),
    )
    return int(present if visible is None else min(present, len(visible)))


def _private_home(folder: Path) -> dict[str, str]:
    """Ray's dashboard asks cloud metadata addresses who hosts it, unless its HOME has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    home = Path.home()
    still_the_users = {
        "XDG_CACHE_HOME": home / ".cache",  # models, data sets and the hub token
        "AWS_CONFIG_FILE": home / ".aws" / "config",
        "AWS_SHARED_CREDENTIALS_FILE": home / ".aws" / "credentials",
        "NETRC": home / ".netrc",
    }
    return {"HOME": str(folder)} | {name: os.environ.get(name, str(path)) for name, path in still_the_users.items()}


@contextmanager
def ray_head(log: Path, logical_gpus: int | None = None) -> Iterator[RayHead]:
    """Start Ray on this machine's GPUs or, for the cpu profile, on `logical_gpus` that no device stands behind."""
    gcs, dashboard, client, agent, dashboard_metrics = free_ports(5)
    token = secrets.token_hex(32)
    # Not under the project: Ray puts Unix sockets here, and their paths hold at most 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as scratch:
        env = _private_home(Path(scratch)) | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_ADDRESS": f"{LOOPBACK}:{gcs}",  # never a cluster of the user's that also runs here
            "RAY_TMPDIR": scratch,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray swaps 127.0.0.1 for a routable address
            "RAY_enable_worker_prestart": "0",  # an idle worker for each logical CPU would fill the memory
            "RAY_prestart_worker_first_driver": "0",
            "DASHBOARD_METRIC_PORT": str(dashboard_metrics),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "VLLM_HOST_IP": LOOPBACK,
        }
        command = [
            *("ray", "start", "--head", "--block", "--disable-usage-stats", "--no-monitor"),
            f"--node-ip-address={LOOPBACK}",
            f"--dashboard-host={LOOPBACK}",
            f"--port={gcs}",
            f"--dashboard-port={dashboard}",
            f"--ray-client-server-port={client}",
            f"--dashboard-agent-listen-port={agent}",
            *("--min-worker-port=0", "--max-worker-port=0"),
            f"--num-cpus={max(os.cpu_count() or 0, LOGICAL_CPUS, 4 * (logical_gpus or 0))}",
        ]
        if logical_gpus is not None:
            command += [f"--num-gpus={logical_gpus}", f"--object-store-memory={OBJECT_STORE_BYTES_ON_CPU}"]
            # Device numbers that no machine has, so that CUDA finds nothing even where there is a GPU.
            env["CUDA_VISIBLE_DEVICES"] = ",".join(str(100 + index) for index in range(logical_gpus))
        with running("Ray", command, log, env) as child:
            head = RayHead(child, f"http://{LOOPBACK}:{dashboard}", token)
            child.wait_until(head.takes_jobs, seconds=120)
            yield head
