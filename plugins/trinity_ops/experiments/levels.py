"""What is known beforehand of how good and bad commits score."""

from dataclasses import dataclass
from typing import NamedTuple

from trinity_ops.experiments.noise import Noise


class Level(NamedTuple):
    """The mean of some earlier nights. For passes and failures, it is the share that passed."""

    mean: float
    nights: int


class Collapses(NamedTuple):
    """Runs that fail to learn by chance, on any commit. They count for neither the levels nor the noise."""

    value: float  # what such a run gives: for a score, the base model's
    share: float  # of runs, above 0 and below 1


@dataclass(frozen=True)
class Levels:
    """Any of these may be unknown. A night that counts here must not be passed as a measurement as well."""

    good: Level | None = None
    bad: Level | None = None
    noise: Noise | None = None
    typical_noise: float | None = None  # a guess within a factor of about two, such as the held-out sampling noise
    least_noise: float = 0.0
    collapses: Collapses | None = None
