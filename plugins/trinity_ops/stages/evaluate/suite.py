"""A benchmark's held-out part, as the evaluate stage sees it, and the server that it is put to."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trinity_ops.base.secrets import MaskedStream
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.serve.endpoints import Address

Key = tuple[str, int | str, int]
# Takes the weights' label, and an episode's key or None for a whole external benchmark.
RunItem = Callable[[str, Key | None], list[Episode]]

UNKNOWN_SET = "missing"  # of an item for which an external program gave no row


def key_of(episode: Episode) -> Key:
    return episode.taskset, episode.task, episode.sample


@dataclass(frozen=True)
class Target:
    address: Address
    concurrency: int = 64  # for each replica
    shared_base: Path | None = None  # the folder in which trials on this very code share the base model's episodes
    more_replicas: Sequence[Address] = ()
    has_peers: bool = False  # whether other replicas could take its episodes
    replicas_on_node: int = 1  # which share its cores


class EvalSuite(Protocol):
    name: str
    out: Path
    success_rule: str
    sampling: Sampling | None  # None where an external program decides
    episodes: int  # for each set of weights
    can_resume: bool  # whether it can add single episodes to those of an earlier try
    stall_hours: float  # the longest that no episode may end
    settings: Any  # all that shapes an episode, as JSON

    def missing(self, done: Collection[Key]) -> Sequence[Key | None]:
        """Return the items that give each episode that is not `done`."""

    def runner(self, target: Target) -> AbstractContextManager[RunItem]:
        """Yield a function that runs one item on that replica, from its node. Many threads may call it at once."""

    def describe_wait(self, target: Target) -> str:
        """Say what an evaluation is waiting for while nothing ends, with the limit."""


def hide_output() -> None:
    """Keep what workflows print in a process of their own out of the logs. What the model wrote is in the episodes."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.stderr = MaskedStream(sys.stderr)


@contextmanager
def muted_stdout() -> Iterator[None]:
    """Do as `hide_output` does in the command's own process, whose output is for its result."""
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        yield
