"""Compare an experiment's arms with its reference, over seeds. docs/reference/experiments.md has the method."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import BaseModel
from scipy.special import stdtrit

from trinity_ops.config.study_options import MAX_SEEDS
from trinity_ops.experiments.noise import Noise, noise_of, pooled

# The share of experiments with equal arms that may call one of them different: 5% in all.
SCORE_ERROR_RATE, SPEED_ERROR_RATE = 0.045, 0.005
SEEDS_FOR_OWN_NOISE = 3  # from here on nothing is borrowed, as an arm may well be noisier than the nights
POWER = 0.8  # the chance that `seeds_needed` seeds tell a difference of the observed size

Outcome = Literal["better", "worse", "cannot tell yet"]
NoiseSource = Literal["seeds", "nights", "seeds and nights"]


class Difference(BaseModel):
    """An arm's mean less the reference's. The intervals of all arms hold together."""

    change: float | None = None  # None while either has no finished run
    low: float | None = None
    high: float | None = None
    outcome: Outcome = "cannot tell yet"
    seeds_needed: int | None = None  # in all, for each arm. None too once the outcome is told
    noise_from: NoiseSource | None = None


class _Arm(NamedTuple):
    seeds: int
    noise: Noise


def compare_arms(
    reference: Mapping[int, float],
    arms: Mapping[str, Mapping[int, float]],
    *,
    borrowed: Noise | None,
    least_noise: float,
    least_difference: float = 0,
    tests: int | None = None,
    error_rate: float = SCORE_ERROR_RATE,
) -> dict[str, Difference]:
    """Return each arm's difference from the reference. Values are by seed, and higher is better.

    `error_rate` is split evenly among `tests` comparisons, by default one for each arm. For a speed, pass
    `SPEED_ERROR_RATE`, and count the comparisons of all speeds in `tests`.
    """
    if not all(math.isfinite(value) for values in (reference, *arms.values()) for value in values.values()):
        raise ValueError("An arm has a value that is not finite. Leave out the seeds that have no result.")
    tail = error_rate / 2 / max(tests or 0, len(arms), 1)
    test = _Test(tail, borrowed if borrowed and borrowed.freedom else None, least_noise, least_difference)
    return {name: test.difference(reference.values(), values.values()) for name, values in arms.items()}


@dataclass(frozen=True)
class _Test:
    """A two-sample test. It is not paired: a seed that correlates the arms only makes it more cautious."""

    tail: float  # the chance of a false call in each direction
    borrowed: Noise | None
    least_noise: float
    least_difference: float

    def difference(self, reference: Collection[float], values: Collection[float]) -> Difference:
        if not reference or not values:
            return Difference()
        change = fmean(values) - fmean(reference)
        pair = [_Arm(len(each), noise_of(each)) for each in (reference, values)]
        seeds = min(arm.seeds for arm in pair)
        own = pooled(*(arm.noise for arm in pair))
        borrowed = self._borrowed_at(seeds)
        if not own.freedom and not borrowed:
            return Difference(change=change)

        common = pooled(own, borrowed) if borrowed else own
        margin = self._student_margin(pair, common, is_only_test=bool(borrowed) or seeds == 1)
        if not borrowed and seeds > 1:
            margin = max(margin, self._welch_margin(pair))
        source: NoiseSource = "seeds" if not borrowed else "seeds and nights" if own.freedom else "nights"
        found = Difference(change=change, low=change - margin, high=change + margin, noise_from=source)
        if abs(change) > max(margin, self.least_difference):
            found.outcome = "better" if change > 0 else "worse"
        elif abs(change) > self.least_difference:
            found.seeds_needed = self._seeds_needed(abs(change), max(own.deviation, common.deviation), seeds)
        return found

    def _borrowed_at(self, seeds: int) -> Noise | None:
        return self.borrowed if seeds < SEEDS_FOR_OWN_NOISE else None

    def _student_margin(self, pair: list[_Arm], common: Noise, is_only_test: bool) -> float:
        """Return half of Student's interval. With no Welch's test beside it, a noisier arm keeps its own noise."""
        least = max(common.deviation, self.least_noise)
        variance = sum(max(least, arm.noise.deviation if is_only_test else 0) ** 2 / arm.seeds for arm in pair)
        return self._quantile(common.freedom) * math.sqrt(variance)

    def _welch_margin(self, pair: list[_Arm]) -> float:
        """Return half of Welch's interval, which allows for unequal noise but is too narrow for unequal seeds."""
        variances = [max(arm.noise.deviation, self.least_noise) ** 2 / arm.seeds for arm in pair]
        if not (total := sum(variances)):
            return 0.0
        shares = [variance / total for variance in variances]
        freedom = 1 / sum(share**2 / arm.noise.freedom for share, arm in zip(shares, pair, strict=True))
        return self._quantile(freedom) * math.sqrt(total)

    def _seeds_needed(self, change: float, deviation: float, seeds_so_far: int) -> int | None:
        for seeds in range(seeds_so_far + 1, MAX_SEEDS + 1):
            borrowed = self._borrowed_at(seeds)
            freedom = 2 * (seeds - 1) + (borrowed.freedom if borrowed else 0)
            error = max(deviation, self.least_noise) * math.sqrt(2 / seeds)
            if (self._quantile(freedom) + float(stdtrit(freedom, POWER))) * error <= change:
                return seeds
        return None

    def _quantile(self, freedom: float) -> float:
        return float(stdtrit(freedom, 1 - self.tail))
