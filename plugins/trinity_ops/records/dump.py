"""What each format's reader gives: the episodes of one dump, and how it judged them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.records.episode import Episode

AS_STORED = "as stored"
_NUMBERS = (float, int)


class NotADump(OpsError):
    """The file is sound, and holds something else. A search of a folder names it and goes on."""


# A reader may call one on the episodes that it comes across while it finds a dump's parts, to spare a second reading.
Digester = Callable[[Iterable[Episode]], Any]


@dataclass
class Part:
    """Episodes that follow one another in a dump, which a process can read without the others."""

    episodes: Callable[[], Iterable[Episode]]
    digest: Any = None  # what the digester made of exactly these episodes, if it has seen them


@dataclass
class Dump:
    format: str
    success_rule: str
    episodes: Iterable[Episode]  # to go through once
    notes: list[str] = field(default_factory=list)  # grows as the episodes are read
    by_reward: bool = False  # the dump stores no verdicts, so a reward stood in for them
    stored_share: float | None = None  # of successes, where the dump tells only that
    parts: Sequence[Part] = ()  # the same episodes, where the format can be divided

    def divided(self) -> Sequence[Part]:
        return self.parts or [Part(lambda: self.episodes)]


def finite(value: Any) -> float | None:
    return float(value) if isinstance(value, _NUMBERS) and math.isfinite(value) else None
