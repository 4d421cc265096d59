"""Ray nodes of our own: behind a token, on loopback unless they must meet others, and gone when we are."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes import rendezvous
from trinity_ops.base.processes.children import LOOPBACK, Child, running
from trinity_ops.base.processes.ports import reserved_port
from trinity_ops.cluster.leases import CLUSTER_VARIABLE
from trinity_ops.cluster.ray_internals import LOOPBACK_RAY_COMMAND

logger = logging.getLogger(__name__)

START_SECONDS = 300
START_TRIES = 3
# Logical CPUs only admit actors: verl reserves three for each trainer rank, and most actors sit idle.
LOGICAL_CPUS = 16
OBJECT_STORE_BYTES_ON_CPU = 2**30
_ON_LOOPBACK = rendezvous.ON_LOOPBACK | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray swaps 127.0.0.1 for a routable address
}
# Without a GPU, the cores that Ray spends on measuring itself are those that training needs.
_SELDOM_MEASURED = {"METRICS_RECORD_INTERVAL_S": "3600", "REPORTER_UPDATE_INTERVAL_MS": "30000"}

Address = tuple[str, int]


@dataclass(frozen=True)
class RayHead:
    child: Child
    url: str
    address: Address
    token: str = field(repr=False)

    def count_nodes(self) -> int:
        """Count the live nodes.

        The dashboard answers before its own node has registered, and until then a submit would stall.
        """
        try:
            reply = httpx.get(
                f"{self.url}/api/v0/nodes?limit=10000",
                headers={"Authorization": f"Bearer {self.token}"},
                trust_env=False,
            )
        except httpx.TransportError:
            return 0
        nodes = reply.json()["data"]["result"]["result"] if reply.is_success else []
        return sum(node["state"] == "ALIVE" for node in nodes)


def _private_home(folder: Path) -> dict[str, str]:
    """Return the variables that give Ray a HOME of its own.

    Ray's dashboard asks cloud metadata addresses who hosts it, unless its HOME has this file.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    home = Path.home()
    # No variable moves the tokens of `aws sso login`, or all of git's credentials.
    for name in (".aws", ".gitconfig", ".git-credentials", ".config"):
        if not (folder / name).is_symlink() and (name == ".aws" or (home / name).exists()):
            (folder / name).symlink_to(home / name)
    still_the_users = {
        "XDG_CACHE_HOME": home / ".cache",  # models, data sets and the hub token
        "NETRC": home / ".netrc",
    }
    return {"HOME": str(folder)} | {name: os.environ.get(name, str(path)) for name, path in still_the_users.items()}


@contextmanager
def ray_head(
    log: Path, logical_gpus: int | None = None, *, address: Address | None = None, token: str | None = None
) -> Iterator[RayHead]:
    """Start Ray on this machine's GPUs or, for the cpu profile, on `logical_gpus` that no device stands behind."""
    with reserved_port() as gcs, reserved_port() as dashboard, reserved_port() as client:
        address, token = address or (LOOPBACK, gcs), token or secrets.token_hex(32)
        start = [
            *("ray", "start", "--head", "--no-monitor", f"--node-ip-address={address[0]}", f"--port={address[1]}"),
            *(f"--dashboard-host={LOOPBACK}", f"--dashboard-port={dashboard}", f"--ray-client-server-port={client}"),
        ]
        with _ray_node(start, log, logical_gpus, address, token) as child:
            head = RayHead(child, f"http://{LOOPBACK}:{dashboard}", address, token)
            child.wait_until(lambda: head.count_nodes() > 0, START_SECONDS)
            yield head


def ray_worker(log: Path, logical_gpus: int | None, head: Address, token: str) -> AbstractContextManager[Child]:
    ray = LOOPBACK_RAY_COMMAND if head[0] == LOOPBACK else ["ray"]
    return _ray_node([*ray, "start", f"--address={head[0]}:{head[1]}"], log, logical_gpus, head, token)


@contextmanager
def _ray_node(start: list[str], log: Path, logical_gpus: int | None, head: Address, token: str) -> Iterator[Child]:
    """Yield once the node has started.

    Ray gives a node 30 s, and no setting changes that. A busy machine, or packages that come from a cold network disk,
    can take longer the first time.
    """
    for tries_left in reversed(range(START_TRIES)):
        with _ray_process(start, log, logical_gpus, head, token) as child:
            try:
                child.wait_until(lambda: b"Ray runtime started" in log.read_bytes(), START_SECONDS)
            except OpsError:
                if not tries_left or b"timed out during startup" not in log.read_bytes():
                    raise
                logger.warning("Ray's node did not start within Ray's own time limit. Starting it again")
                continue
            yield child
            return


@contextmanager
def _ray_process(start: list[str], log: Path, logical_gpus: int | None, head: Address, token: str) -> Iterator[Child]:
    with (
        reserved_port() as agent,
        reserved_port() as dashboard_metrics,
        # Not under the project: Ray puts Unix sockets here, and their paths hold at most 107 bytes.
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as scratch,
    ):
        env = _private_home(Path(scratch)) | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_ADDRESS": f"{head[0]}:{head[1]}",  # never a cluster of the user's that also runs here
            CLUSTER_VARIABLE: f"embedded-{head[1]}",  # an interrupted run's ticket must not hold up the next
            "RAY_TMPDIR": scratch,
            "RAY_enable_worker_prestart": "0",  # an idle worker for each logical CPU would fill the memory
            "RAY_prestart_worker_first_driver": "0",
            "DASHBOARD_METRIC_PORT": str(dashboard_metrics),
        }
        if head[0] == LOOPBACK:
            env |= _ON_LOOPBACK
        command = [
            *(*start, "--block", "--disable-usage-stats", f"--dashboard-agent-listen-port={agent}"),
            *("--min-worker-port=0", "--max-worker-port=0"),
            f"--num-cpus={max(os.cpu_count() or 0, LOGICAL_CPUS, 4 * (logical_gpus or 0))}",
        ]
        if logical_gpus is not None:
            command += [f"--num-gpus={logical_gpus}", f"--object-store-memory={OBJECT_STORE_BYTES_ON_CPU}"]
            env |= _SELDOM_MEASURED
            # Device numbers that no machine has, so that CUDA finds nothing even where there is a GPU.
            env["CUDA_VISIBLE_DEVICES"] = ",".join(str(100 + index) for index in range(logical_gpus))
        with running("Ray", command, log, env) as child:
            yield child
