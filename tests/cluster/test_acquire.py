"""Acquiring GPUs on a fixed cluster."""

from contextlib import ExitStack

import pytest

from tests.support.acquiring import acquiring
from tests.support.apis import RayApi
from tests.support.command import eventually
from trinity_ops.cli.embedded.ray_nodes import ray_head, ray_worker


@pytest.mark.stack
@pytest.mark.slow
def test_a_missing_shape_fails_for_good_unless_its_workers_rejoin_or_were_lost(tmp_path):
    with ray_head(tmp_path / "head.log", logical_gpus=0) as head:
        with acquiring(head, tmp_path / "never", (1, 2)) as stage:
            stage.wait_for("OpsError: The run needs 1 node(s) with 2 GPUs each, but the cluster's nodes have [0]")
            assert not (tmp_path / "leases").exists()
        with ExitStack() as stack:
            stage = stack.enter_context(acquiring(head, tmp_path / "rejoins", (1, 2), grace=90))
            stage.wait_for("Its nodes get 90 s to join")
            stack.enter_context(ray_worker(tmp_path / "worker.log", 2, head.address, head.token))
            stage.wait_for("acquired")
            assert "checked [2, 0]" in stage.output
            groups = RayApi(head.url, head.token).get("/api/v0/placement_groups")["data"]["result"]["result"]
            assert [group["state"] for group in groups] == ["REMOVED"]  # or Trinity would find no GPU free
        eventually(lambda: head.count_nodes() == 1, 90)
        with acquiring(head, tmp_path / "lost", (1, 2)) as stage:
            stage.wait_for("Transient: The run needs")


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [("a", ["a"]), ("!a", ["b", None]), ("in(a, b)", ["a", "b"]), ("!in(a,b)", [None]), ("in", [])],
)
def test_nodes_are_selected_as_ray_does(wanted, expected):
    from trinity_ops.cluster.acquire import selected

    nodes = [{"Labels": {"pool": "a"}}, {"Labels": {"pool": "b"}}, {"Labels": {}}]
    assert [node["Labels"].get("pool") for node in selected(nodes, {"pool": wanted})] == expected
