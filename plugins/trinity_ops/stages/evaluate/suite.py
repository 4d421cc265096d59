"""A benchmark's held-out part, as the evaluate stage sees it, and the server that it is put to."""

from collections.abc import Collection, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling

Key = tuple[str, int | str, int]

UNKNOWN_SET = "missing"  # of an item for which an external program gave no row


def key_of(episode: Episode) -> Key:
    return episode.taskset, episode.task, episode.sample


@dataclass(frozen=True)
class Target:
    base_url: str
    model: str
    concurrency: int = 64
    shared_base: Path | None = None  # the folder in which trials on this very code share the base model's episodes


class EvalSuite(Protocol):
    name: str
    out: Path
    success_rule: str
    sampling: Sampling | None  # None where an external program decides
    episodes: int  # for each set of weights
    can_resume: bool  # whether `run` can add single episodes to those of an earlier try
    settings: Any  # all that shapes an episode, as JSON

    def run(self, target: Target, label: str, done: Collection[Key]) -> Generator[Episode, None, None]:
        """Yield each episode that is not `done`, as it ends."""
