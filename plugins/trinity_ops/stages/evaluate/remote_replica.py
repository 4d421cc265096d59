"""Reach a replica on another node through a Ray actor, so that no server has to listen beyond loopback."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import ray
from ray.exceptions import ActorUnschedulableError, OutOfMemoryError, RayActorError

from trinity_ops.base.errors import Transient
from trinity_ops.cluster import nodes
from trinity_ops.stages.evaluate.replica import Replica, ReplicaLost
from trinity_ops.stages.evaluate.suite import EvalSuite, Target, hide_output

CLOSE_SECONDS = 5
_CAUSE = "its node was lost, or the process that ran its episodes died"


class _ReplicaActor(Replica):
    def __init__(self, *settings: Any) -> None:
        hide_output()
        gc.set_threshold(100_000)  # torch then imports faster
        super().__init__(*settings)


class RemoteReplica:
    """Has the methods of `Replica`, and runs each on the replica's node."""

    def __init__(self, suites: Any, target: Target, weights: Mapping[str, Path]) -> None:
        self._settings, self._node = (suites, target, weights), str(target.address.node_id)
        self.actor: Any = None

    def connect(self) -> None:
        if self.actor is None:
            if self._node not in (node["NodeID"] for node in nodes.alive_nodes()):
                raise Transient(f"The Ray node {self._node[:8]} was lost.")
            self.actor = ray.remote(_ReplicaActor).options(**nodes.pinned_to(self._node)).remote(*self._settings)
        self._call("connect")

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._call(method, *arguments)

    def _call(self, method: str, *arguments: Any) -> Any:
        if self.actor is None:
            raise ReplicaLost(_CAUSE)
        with nodes.raising_its_error():
            try:
                return ray.get(getattr(self.actor, method).remote(*arguments))
            except (RayActorError, ActorUnschedulableError, OutOfMemoryError):
                ray.kill(self.actor)
                self.actor = None
                raise ReplicaLost(_CAUSE) from None


@contextmanager
def remote_replicas(
    suites: Sequence[EvalSuite], targets: Sequence[Target], weights: Mapping[str, Path]
) -> Iterator[list[Replica]]:
    with nodes.connected("evaluate"):
        sent_once = ray.put(suites)  # they hold the tasks
        replicas = [RemoteReplica(sent_once, target, weights) for target in targets]
        try:
            yield cast(list[Replica], replicas)
        finally:
            closing = [actor.close.remote() for replica in replicas if (actor := replica.actor)]
            with suppress(ValueError):  # none is left
                ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
