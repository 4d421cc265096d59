"""What each format's reader gives: the episodes of one dump, and how it judged them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.records.episode import Episode

AS_STORED = "as stored"
EPISODES_A_BATCH = 8  # few, as each may hold megabytes of text


class NotADump(OpsError):
    """The file is sound, and holds something else. A search of a folder names it and goes on."""


@dataclass(slots=True)
class Batch:
    """A few episodes, with what an analysis needs of them as columns. Those that could not be run are in no column.

    A reader of millions of episodes fills the columns itself, and makes an `Episode` only when it is asked for one.
    """

    episodes: Iterable[Episode]  # all of them, to go through once
    episode_at: Callable[[int], Episode]  # a place in the columns
    errors: int
    groups: list[tuple[int | None, Any]]  # the step and the name of each group that has episodes here
    group_places: list[int]  # in `groups`
    successes: list[bool | None]
    rewards: list[float | None]
    turns: list[int | None]
    response_tokens: list[int | None]
    truncated: list[bool | None]
    verifier_timed_out: list[bool]
    responses: Callable[[], list[str | None]]  # a table has no use for them


def batches_of(episodes: Iterable[Episode]) -> Iterator[Batch]:
    remaining = iter(episodes)
    while some := list(islice(remaining, EPISODES_A_BATCH)):
        finished, groups = [each for each in some if not each.error], numbering()
        places = [
            groups[each.step, (each.taskset, each.task) if each.group is None else each.group] for each in finished
        ]
        yield Batch(
            episodes=some,
            episode_at=finished.__getitem__,
            errors=len(some) - len(finished),
            groups=list(groups),
            group_places=places,
            successes=[each.success for each in finished],
            rewards=[each.reward for each in finished],
            turns=[each.turns for each in finished],
            response_tokens=[each.response_tokens for each in finished],
            truncated=[each.truncated for each in finished],
            verifier_timed_out=[each.verifier_timed_out for each in finished],
            responses=partial(_responses, finished),
        )


def _responses(episodes: list[Episode]) -> list[str | None]:
    return [each.response() for each in episodes]


def numbering() -> defaultdict[Any, int]:
    """Return a mapping that numbers its keys as they first appear."""
    return defaultdict(count().__next__)


# A reader may call one on the episodes that it comes across while it finds a dump's parts, to spare a second reading.
Digester = Callable[[Iterable[Batch]], Any]


@dataclass
class Part:
    """Episodes that follow one another in a dump, which a process can read without the others."""

    batches: Callable[[], Iterable[Batch]]
    digest: Any = None  # what the digester made of exactly these episodes, if it has seen them


@dataclass
class Dump:
    format: str
    success_rule: str
    episodes: Iterable[Episode]  # to go through once
    notes: list[str] = field(default_factory=list)  # grows as the episodes are read
    by_reward: bool = False  # the dump stores no verdicts, so a reward stood in for them
    stored_share: float | None = None  # of successes, where the dump tells only that
    parts: Sequence[Part] = ()  # the same episodes, where the format can be divided. Their reader applies a threshold

    def divided(self) -> Sequence[Part]:
        return self.parts or [Part(lambda: batches_of(self.episodes))]


def finite(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
