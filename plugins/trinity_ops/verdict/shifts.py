"""Follow one measure from night to night, and notice when its level shifts. See docs/reference/verdicts.md."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from scipy.special import stdtr, stdtrit

MIN_NIGHTS = 5  # that a baseline needs, and that a gain must last to become the new level
WINDOW = 60  # the most nights in a baseline
ONSETS = (1, 2, 3, 4, 5, 7, 10, 14, 20)  # a shift is looked for in the last so many nights
SEVERAL_NIGHTS_PENALTY = 2  # on their p-values, since so many spans are tried
OUTLIER_DEVIATIONS = 6
LAPSE_FACTOR = 0.02  # a shift whose p-value is not this far below the alarm's must be found anew each night
NEW_LEVEL_P = 1e-6  # a level that is too high by chance would keep all later nights red
NEW_LEVEL_NIGHTS = 14  # after which a gain that is still in doubt joins the old level
RECOVERY_NIGHTS, RECOVERY_LOG_ODDS = 3, 5
DOUBTFUL_P = 0.11  # a night that is lower than this is worth a rerun, and about this share of healthy nights is

DOWN, UP = -1, 1


class Observation(NamedTuple):
    run: str
    value: float
    is_sound: bool = True  # one that is not is judged, and never joins the baseline
    reruns: tuple[float, ...] = ()  # with other seeds. They are evidence of a shift, and never join the baseline

    @property
    def runs(self) -> tuple[float, ...]:
        return (self.value, *self.reruns)


@dataclass(frozen=True)
class Sensitivity:
    alarm: float  # the p-value below which a shift is called
    least_noise: float  # so that a few equal nights do not make the smallest step a shift
    least_outlier_scale: float  # so that they do not make an ordinary night an outlier either
    least_shift: float = 0.0


class Sample(NamedTuple):
    """Some nights, less their outliers."""

    nights: int
    mean: float
    squares: float  # the sum of squared distances from the mean

    @property
    def freedom(self) -> int:
        return max(self.nights - 1, 0)


class Shift(NamedTuple):
    direction: int
    nights: list[Observation]  # from its first up to tonight


class Reading(NamedTuple):
    """Tonight's place in its series."""

    baseline: list[Observation]
    usual: float | None = None  # None while the baseline is too short
    margin: float | None = None  # the drop that one night alone would show
    shift: Shift | None = None


def runs_of(nights: Sequence[Observation]) -> list[float]:
    """Return the values of some nights and of their reruns."""
    return [value for night in nights for value in night.runs]


class ShiftDetector:
    """`pinned` nights are a baseline that never moves. Without them, it is the latest nights at the current level."""

    def __init__(self, sensitivity: Sensitivity, pinned: Sequence[Observation] = ()) -> None:
        self._sensitivity = sensitivity
        self._pinned = list(pinned)
        self._steady: list[Observation] = []  # at the current level, and after the pinned ones
        self._shift: Shift | None = None
        self._earlier_level = Sample(0, 0.0, 0.0)  # which still tells the noise

    def accept(self, night: Observation) -> None:
        """Count a night as healthy without judging it."""
        if 0 < len(self._pinned) < MIN_NIGHTS:
            self._pinned.append(night)
        else:
            self._steady.append(night)

    def observe(self, tonight: Observation) -> Reading:
        """Judge the series' next night, with the evidence of those before it."""
        if len(baseline := self._baseline()) < MIN_NIGHTS:
            self._rejoin([tonight])
            return Reading(baseline)
        if self._shift and self._goes_on(self._shift, tonight):
            self._shift.nights.append(tonight)
        else:
            self._end_shift()
            self._shift = self._find_shift(tonight)
        reading = self._reading(self._shift)
        if not self._shift:
            self._rejoin([tonight])
        elif self._shift.direction == UP and len(self._shift.nights) >= MIN_NIGHTS and not self._pinned:
            self._adopt_if_sure(self._shift)
        return reading

    def judge_alone(self, run: Observation) -> Reading:
        """Judge a run that is no part of the series: it gains no evidence from the nights, and adds none."""
        if len(baseline := self._baseline()) < MIN_NIGHTS:
            return Reading(baseline)
        direction = self._direction_alone(run)
        return self._reading(Shift(direction, [run]) if direction else None)

    def is_doubtful(self, tonight: Observation) -> bool:
        """Whether another run could well make or clear a drop. Tonight is not added to the series."""
        reading = self._copy().observe(tonight)
        if reading.usual is None:
            return False
        if reading.shift and reading.shift.direction == DOWN:
            _, p = self._test(reading.baseline, reading.shift.nights)
            return p > LAPSE_FACTOR * self._sensitivity.alarm
        if self._shift and self._shift.direction == DOWN and not tonight.reruns:
            return True  # one lucky run must not end a regression
        direction, p = self._test(reading.baseline, [tonight])
        return direction == DOWN and p < DOUBTFUL_P

    def _copy(self) -> "ShiftDetector":
        other = copy.copy(self)
        other._pinned, other._steady = list(self._pinned), list(self._steady)
        other._shift = self._shift and Shift(self._shift.direction, list(self._shift.nights))
        return other

    def _baseline(self, leave_out: int = 0) -> list[Observation]:
        return self._pinned[-WINDOW:] or self._steady[: len(self._steady) - leave_out][-WINDOW:]

    def _reading(self, shift: Shift | None) -> Reading:
        baseline = self._baseline()
        usual = self._sample(baseline)
        noise, freedom = self._noise(usual)
        margin = float(stdtrit(freedom, 1 - self._sensitivity.alarm)) * noise * math.sqrt(1 + 1 / usual.nights)
        shift = shift and Shift(shift.direction, list(shift.nights))
        return Reading(baseline, usual.mean, max(margin, self._sensitivity.least_shift), shift)

    def _find_shift(self, tonight: Observation) -> Shift | None:
        """Try each night on which a shift could have begun, and take the most telling, if it is past the alarm."""
        lowest_p, found = self._sensitivity.alarm, None
        for length in ONSETS:
            earlier = length - 1
            baseline = self._baseline(leave_out=earlier)
            if earlier > len(self._steady) or len(baseline) < MIN_NIGHTS:
                break
            nights = [*self._steady[len(self._steady) - earlier :], tonight]
            direction, p = self._test(baseline, nights)
            p *= SEVERAL_NIGHTS_PENALTY if earlier else 1
            if p < lowest_p:
                lowest_p, found = p, Shift(direction, nights)
        if found:
            del self._steady[len(self._steady) - (len(found.nights) - 1) :]
        return found

    def _goes_on(self, shift: Shift, tonight: Observation) -> bool:
        if alone := self._direction_alone(tonight):
            return alone == shift.direction
        direction, p = self._test(self._baseline(), [*shift.nights, tonight])
        has_lapsed = direction != shift.direction or p > LAPSE_FACTOR * self._sensitivity.alarm
        return not has_lapsed and not self._has_returned(shift, tonight)

    def _has_returned(self, shift: Shift, tonight: Observation) -> bool:
        """Whether the last few nights are much likelier at the usual level than at the shifted one."""
        usual = self._sample(self._baseline())
        noise, _ = self._noise(usual)
        shifted = median(runs_of(shift.nights[-WINDOW:]))
        needed, log_odds = min(len(shift.nights), RECOVERY_LOG_ODDS), 0.0
        for night in reversed([*shift.nights[1:], tonight][-RECOVERY_NIGHTS:]):
            log_odds += sum((run - shifted) ** 2 - (run - usual.mean) ** 2 for run in night.runs) / (2 * noise**2)
            if log_odds > needed:
                return True
        return False

    def _end_shift(self) -> None:
        """The nights of a shift that passed were noise after all, but for those that stand out even alone."""
        nights = self._shift.nights if self._shift else []
        self._shift = None
        if nights and (len(nights) < MIN_NIGHTS or self._test(self._baseline(), nights)[1] > NEW_LEVEL_P):
            self._rejoin([night for night in nights if not self._direction_alone(night)])

    def _adopt_if_sure(self, gain: Shift) -> None:
        """Make a gain the new level once it is beyond doubt."""
        baseline = self._baseline()
        if self._test(baseline, gain.nights)[1] < NEW_LEVEL_P:
            self._earlier_level, self._steady = self._sample(baseline), []
        elif len(gain.nights) < NEW_LEVEL_NIGHTS:
            return
        self._rejoin(gain.nights)
        self._shift = None

    def _rejoin(self, nights: Sequence[Observation]) -> None:
        for night in nights:
            if night.is_sound:
                self.accept(night)

    def _direction_alone(self, night: Observation) -> int:
        """Return the direction in which a night stands out by itself, or zero."""
        direction, p = self._test(self._baseline(), [night])
        return direction if p < self._sensitivity.alarm else 0

    def _test(self, baseline: Sequence[Observation], nights: Sequence[Observation]) -> tuple[int, float]:
        """Return the direction in which `nights` lie from the baseline, and the one-sided p-value of Student's test."""
        usual, recent = self._sample(baseline), self._sample_of(runs_of(nights))
        noise, freedom = self._noise(usual, recent)
        change = recent.mean - usual.mean
        if abs(change) <= self._sensitivity.least_shift:
            return 0, 1.0
        t = abs(change) / (noise * math.sqrt(1 / usual.nights + 1 / recent.nights))
        return UP if change > 0 else DOWN, float(stdtr(freedom, -t))

    def _noise(self, *samples: Sample) -> tuple[float, int]:
        """Return the deviation of nights from their own level, pooled, with its degrees of freedom."""
        if samples[0].nights < WINDOW:
            samples = (*samples, self._earlier_level)
        freedom = max(sum(sample.freedom for sample in samples), 1)
        deviation = math.sqrt(sum(sample.squares for sample in samples) / freedom)
        return max(deviation, self._sensitivity.least_noise), freedom

    def _sample(self, nights: Sequence[Observation]) -> Sample:
        return self._sample_of([night.value for night in nights])

    def _sample_of(self, values: Sequence[float]) -> Sample:
        centre = median(values)
        scale = 1.4826 * median([abs(value - centre) for value in values])  # estimates a normal deviation
        reach = OUTLIER_DEVIATIONS * max(scale, self._sensitivity.least_outlier_scale)
        kept = [value for value in values if abs(value - centre) <= reach]
        mean = fmean(kept)
        return Sample(len(kept), mean, sum([(value - mean) ** 2 for value in kept]))
