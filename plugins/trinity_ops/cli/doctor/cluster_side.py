"""The checks that run as a Ray job, and on each node."""

import secrets
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from trinity_ops.base import provenance
from trinity_ops.base.errors import OpsError
from trinity_ops.cli.doctor.finding import Finding, examine
from trinity_ops.cluster import nodes as cluster
from trinity_ops.config.gpu_split import ClusterShape
from trinity_ops.stages.train.gpu_checks import flash_attention_problem
from trinity_ops.store.backends import open_store

NODE_SECONDS = 120


def check_cluster(run_root: Path, store: str, word: str, profile: str, shapes: list[ClusterShape]) -> Iterator[Finding]:
    """Yield a finding for each check. `word` is the file that Airflow left in the store, if it could."""
    yield examine("store, from the cluster", lambda: _check_store(store, word))
    marker = run_root / f".doctor-{secrets.token_hex(8)}"
    yield (writable := examine("run root", lambda: _leave(marker)))
    shares = "shares the run root, and " if writable.fine else ""
    with cluster.connected(marker.name):
        nodes = cluster.alive_nodes()
        yield examine("GPUs", lambda: _check_shapes(shapes, nodes))
        try:
            look = partial(_look_here, marker if writable.fine else None, profile, provenance.packages())
            for name, problem in cluster.on_each_node(look, nodes, NODE_SECONDS):
                yield Finding(f"node {name}", not problem, problem or f"{shares}has the same packages")
        finally:
            if writable.fine:
                marker.unlink()


def _check_store(url: str, word: str) -> str:
    store = open_store(url)
    store.check()
    if word and store.read(word) is None:
        raise OpsError(f"{url} is another place here than for Airflow. Give both the same endpoint, or the same mount.")
    return f"{url} can be written{', and is the one that Airflow sees' if word else ''}"


def _leave(marker: Path) -> str:
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    except OSError as error:
        raise OpsError(f"Cannot write to {marker.parent}: {error.strerror}. Give Ray's user that folder.") from None
    return f"{marker.parent} can be written, and has {shutil.disk_usage(marker.parent).free / 1e9:,.0f} GB free"


def _check_shapes(shapes: list[ClusterShape], nodes: list[dict[str, Any]]) -> str:
    if not all(shape.fits(cluster.gpus_on(nodes)) for shape in shapes) and cluster.autoscales():
        return f"{cluster.count_gpus()} now. The autoscaler adds nodes for each run, which checks them then"
    for shape in shapes:
        cluster.check_shape(shape, nodes)
    return f"{cluster.count_gpus()} on {len(nodes)} node(s), enough for every benchmark"


def _look_here(marker: Path | None, profile: str, expected: dict[str, provenance.Package]) -> str | None:
    import ray

    if marker and not marker.exists():
        return f"It does not share {marker.parent}. Put run_root on storage that all nodes mount at the same path."
    here = provenance.packages()
    for name in provenance.MAIN_PACKAGES:
        if name not in here:
            return f"It has no {name}. Install trinity-ops with its cluster extra there."
        if name in expected and here[name].version != expected[name].version:
            return f"It has {name} {here[name].version}, and the job's node {expected[name].version}. Use one image."
    own = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    if profile == "gpu" and own["Resources"].get("GPU"):
        if not provenance.this_machine()["gpus"]:
            return "Ray counts GPUs there, but nvidia-smi shows none. Check the driver, or set profile: cpu."
        return flash_attention_problem()
    return None
