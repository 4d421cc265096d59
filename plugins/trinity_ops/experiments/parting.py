"""Find the step by which the training reward tells good runs from bad, so that bisection can stop training there."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median

import numpy as np
from pydantic import BaseModel
from scipy.special import nctdtrit, stdtrit

from trinity_ops.experiments.levels import Level, Levels
from trinity_ops.experiments.likelihoods import Floats
from trinity_ops.experiments.noise import Noise, noise_of, pooled

FALSE_PARTING_RATE = 0.01  # over all the steps that are tried
CLEARNESS_CONFIDENCE = 0.9  # that the gap at a step is truly as wide as was asked
MOST_STEPS_TRIED = 16
WINDOW_SHARE = 1 / 3  # of the steps so far

Curve = Mapping[int, float]


class Parting(BaseModel):
    step: int  # the last one to train
    window: list[int]  # the steps whose mean is measured
    good: Level
    bad: Level
    noise: Noise

    @property
    def levels(self) -> Levels:
        return Levels(self.good, self.bad, self.noise)

    def value_of(self, curve: Curve) -> float | None:
        """Return a curve's mean over the window, or None if it lacks one of those steps."""
        mean = fmean(curve.get(step, math.nan) for step in self.window)
        return mean if math.isfinite(mean) else None


def parting_step(good_curves: Sequence[Curve], bad_curves: Sequence[Curve], deviations: float = 3) -> Parting | None:
    """Return the earliest step in the first half of a run by which bad curves lie `deviations` below good ones."""
    good_curves, bad_curves = [each for each in good_curves if each], [each for each in bad_curves if each]
    if len(good_curves) < 2 or not bad_curves:
        return None
    curves = [*good_curves, *bad_curves]
    halfway = math.ceil(median(max(curve) for curve in good_curves) / 2)
    early = [step for step in sorted(curves[0]) if step <= halfway]
    steps = [step for step in early if all(math.isfinite(curve.get(step, math.nan)) for curve in curves)]
    if not steps:
        return None
    rewards = np.array([[curve[step] for step in steps] for curve in curves])
    ends = sorted({round(end) for end in np.geomspace(1, len(steps), MOST_STEPS_TRIED).tolist()})
    needed = _needed_gap(len(good_curves), len(bad_curves), deviations, len(ends))
    jitter = _jitter(rewards)

    for end in ends:
        width = math.ceil(end * WINDOW_SHARE)
        means = rewards[:, end - width : end].mean(axis=1).tolist()
        good, bad = means[: len(good_curves)], means[len(good_curves) :]
        between_runs = pooled(noise_of(good), noise_of(bad))
        # A few curves may agree by chance more closely than their own jitter allows.
        deviation = max(between_runs.deviation, jitter / math.sqrt(width))
        if deviation and fmean(good) - fmean(bad) > needed * deviation:
            return Parting(
                step=steps[end - 1],
                window=steps[end - width : end],
                good=Level(fmean(good), len(good)),
                bad=Level(fmean(bad), len(bad)),
                noise=Noise(deviation, between_runs.freedom),
            )
    return None


def _needed_gap(good: int, bad: int, deviations: float, steps_tried: int) -> float:
    """Return the gap, in estimated deviations, that is no fluke of the search and is likely as wide as was asked."""
    freedom, error = good + bad - 2, math.sqrt(1 / good + 1 / bad)
    no_fluke = stdtrit(freedom, 1 - FALSE_PARTING_RATE / steps_tried)
    wide_enough = nctdtrit(freedom, deviations / error, CLEARNESS_CONFIDENCE)
    return float(max(no_fluke, wide_enough)) * error


def _jitter(rewards: Floats) -> float:
    """Return the deviation of one step from a smooth curve. Second differences leave out the trend."""
    bends = np.diff(rewards, n=2)
    return math.sqrt(float(np.mean(bends**2)) / 6) if bends.size else 0.0
