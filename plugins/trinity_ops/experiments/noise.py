"""How far runs of the same code and settings lie apart."""

import math
from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple


class Noise(NamedTuple):
    """A standard deviation between runs, with the degrees of freedom of its estimate."""

    deviation: float
    freedom: int


def noise_of(values: Collection[float]) -> Noise:
    """Return the deviation of some runs from their mean. One run gives no degrees of freedom."""
    if len(values) < 2:
        return Noise(0.0, 0)
    mean, freedom = fmean(values), len(values) - 1
    return Noise(math.sqrt(sum((value - mean) ** 2 for value in values) / freedom), freedom)


def pooled(*estimates: Noise) -> Noise:
    """Join several estimates of one deviation, each weighted by its degrees of freedom."""
    freedom = sum(each.freedom for each in estimates)
    squares = sum(each.freedom * each.deviation**2 for each in estimates)
    return Noise(math.sqrt(squares / max(freedom, 1)), freedom)
