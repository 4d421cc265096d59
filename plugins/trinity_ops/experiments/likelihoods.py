"""How likely some runs are for each way of splitting them into good and bad, and what the next run may give.

The good level, the size of the drop and the noise are unknown, and are integrated out.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr, ndtri

from trinity_ops.experiments.levels import Level, Levels

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# The prior of the drop, in deviations: a mixture of normals, cut off at zero. It has little weight under 1.5, or no
# number of equal runs could clear the code.
DROPS = np.array([3.0, 8.0, 24.0, 72.0, 216.0, 650.0])
DROP_WEIGHTS = np.array([0.45, 0.3, 0.13, 0.06, 0.04, 0.02])
DROP_VARIANCES = (0.35 * DROPS) ** 2

NOISE_STEP = 0.2  # between the deviations that are tried, in logarithms
TYPICAL_NOISE_SPREAD, TYPICAL_NOISE_FREEDOM = 0.6, 4  # Student's distribution, in logarithms
OUTCOME_BINS = 16
MOST_COLLAPSES = 3  # among the good runs, and again among the bad

# The priors of how often a good commit fails, and of how often a bad one passes: each rate with its weight.
GOOD_FAILS = {0.002: 0.7, 0.03: 0.15, 0.1: 0.1, 0.2: 0.05}
BAD_PASSES = {0.002: 0.5, 0.1: 0.1, 0.3: 0.2, 0.5: 0.2}

NO_NIGHTS = Level(0.0, 0)


class Fit(NamedTuple):
    """Each has a row for each split."""

    log_likelihood: Floats  # up to a constant
    if_good: Floats  # the chance of each outcome of one more run on a good commit
    if_bad: Floats


class _Group(NamedTuple):
    """The nights and runs on one side of each split. The axes are split, collapses, deviation and drop."""

    runs: Floats
    mean: Floats
    squares: Floats  # of distances from the mean, but for the nights' own spread, which `Levels.noise` holds


def fit_binary(values: Floats, is_bad: Flags, levels: Levels) -> Fit:
    """Fit passes (1) and failures (0), either of which may be flaky. `is_bad` has a row for each split."""
    good_rates = {1 - rate: weight for rate, weight in GOOD_FAILS.items()}
    good_likelihood, if_good = _fit_passes(values, ~is_bad, levels.good or NO_NIGHTS, good_rates)
    bad_likelihood, if_bad = _fit_passes(values, is_bad, levels.bad or NO_NIGHTS, BAD_PASSES)
    return Fit(good_likelihood + bad_likelihood, if_good, if_bad)


def _fit_passes(values: Floats, is_member: Flags, level: Level, prior: dict[float, float]) -> tuple[Floats, Floats]:
    rates = np.array(list(prior))
    passes = is_member @ values + level.mean * level.nights
    failures = is_member.sum(axis=1) + level.nights - passes
    log_joint = np.log(list(prior.values())) + np.outer(passes, np.log(rates)) + np.outer(failures, np.log1p(-rates))
    log_likelihood, weights = _normalised(log_joint)
    return log_likelihood, weights @ np.column_stack([1 - rates, rates])


def fit_continuous(values: Floats, is_bad: Flags, levels: Levels) -> Fit:
    """Fit normal values at two levels, with a flat prior on the good one. There must be a value or a known level."""
    has_collapsed, log_collapse_prior = _collapses(values, is_bad, levels)
    good = _group(values, ~is_bad[:, None] & ~has_collapsed, levels.good or NO_NIGHTS)
    bad = _group(values, is_bad[:, None] & ~has_collapsed, levels.bad or NO_NIGHTS)
    deviations = _deviations(values, levels)[:, None]
    runs = good.runs + bad.runs

    # Given the deviation, the drop has a normal prior and a normal likelihood.
    precision = good.runs * bad.runs / runs
    seen_drop = (good.mean - bad.mean) / deviations
    shrinkage = 1 / (1 + precision * DROP_VARIANCES)
    drop = shrinkage * DROPS + (1 - shrinkage) * seen_drop
    drop_variance = shrinkage * DROP_VARIANCES

    squares = good.squares + bad.squares
    if levels.collapses:
        squares += (has_collapsed @ (values - levels.collapses.value) ** 2)[..., None, None]
    misfit = squares / deviations**2 + precision * shrinkage * (seen_drop - DROPS) ** 2
    terms = len(values) + bool(levels.good) + bool(levels.bad) - 1
    log_prior = _log_prior(deviations, levels) + np.log(DROP_WEIGHTS) + log_collapse_prior[..., None, None]
    log_is_drop = log_ndtr(drop / np.sqrt(drop_variance))
    log_joint = log_prior + log_is_drop + (np.log(shrinkage / runs) - misfit) / 2 - terms * np.log(deviations)
    log_likelihood, weights = _normalised(log_joint.reshape(len(is_bad), -1))

    centre = (good.runs * good.mean + bad.runs * bad.mean) / runs
    offsets = np.stack([bad.runs, -good.runs]) / runs  # of each level from the centre, in drops
    means = centre + offsets * drop * deviations
    spreads = deviations * np.sqrt(1 + 1 / runs + offsets**2 * drop_variance)
    if levels.collapses:
        means = np.stack([means, np.full_like(means, levels.collapses.value)], axis=-1)
        spreads = np.stack(np.broadcast_arrays(spreads, deviations), axis=-1)
        weights = np.stack([weights * (1 - levels.collapses.share), weights * levels.collapses.share], axis=-1)
    weights = weights.reshape(len(is_bad), -1)
    shape = (2, *weights.shape)
    plausibility = np.exp(log_likelihood - log_likelihood.max())
    if_good, if_bad = _binned(means.reshape(shape), spreads.reshape(shape), weights, plausibility)
    return Fit(log_likelihood, if_good, if_bad)


def _collapses(values: Floats, is_bad: Flags, levels: Levels) -> tuple[Flags, Floats]:
    """Return, for each split, the sets of runs that may have collapsed, and the logarithms of their prior odds.

    Only the likeliest sets are tried: on each side, the few runs that lie nearest to a collapse.
    """
    if not levels.collapses:
        return np.zeros_like(is_bad[:, None]), np.zeros((len(is_bad), 1))
    nearness = np.abs(values - levels.collapses.value).argsort().argsort()
    is_as_near = nearness[:, None] <= nearness
    rank_on_side = np.where(is_bad, is_bad.astype(int) @ is_as_near, (~is_bad).astype(int) @ is_as_near)
    counts = np.array(list(product(range(MOST_COLLAPSES + 1), repeat=2)))
    has_collapsed = rank_on_side[:, None] <= np.where(is_bad[:, None], counts[:, 1:], counts[:, :1])

    total = counts.sum(axis=1)
    leaves_a_level = (total < len(values)) | bool(levels.good or levels.bad)
    is_possible = (has_collapsed.sum(axis=2) == total) & leaves_a_level
    log_odds = math.log(levels.collapses.share / (1 - levels.collapses.share))
    return has_collapsed & is_possible[..., None], np.where(is_possible, total * log_odds, -np.inf)


def _group(values: Floats, is_member: Flags, level: Level) -> _Group:
    runs = is_member.sum(axis=-1) + float(level.nights)
    mean = (is_member @ values + level.nights * level.mean) / np.maximum(runs, 1)
    squares = (is_member * (values - mean[..., None]) ** 2).sum(axis=-1) + level.nights * (level.mean - mean) ** 2
    return _Group(*(each[..., None, None] for each in (runs, mean, squares)))


def _deviations(values: Floats, levels: Levels) -> Floats:
    """Return the deviations to integrate over. The best guess is one of them, in case its prior is narrow."""
    seen = [*values, *(level.mean for level in (levels.good, levels.bad) if level)]
    span = float(np.ptp(seen))
    if levels.noise and levels.noise.freedom and (known := max(levels.noise.deviation, levels.least_noise)):
        guess, reach = known, 6.0
    elif levels.typical_noise:
        guess, reach = max(levels.typical_noise, levels.least_noise), 20.0
    else:
        guess, reach = max((span or abs(seen[0]) or 1.0) / 20, levels.least_noise), 100.0
    lowest, highest = max(guess / reach, levels.least_noise), max(guess * reach, span)
    first, last = (math.ceil(math.log(limit / guess) / NOISE_STEP) for limit in (lowest, highest))
    deviations: Floats = guess * np.exp(NOISE_STEP * np.arange(first, last + 1))
    return deviations


def _log_prior(deviations: Floats, levels: Levels) -> Floats:
    """Return the density of the deviation's logarithm, which is flat when nothing is known."""
    log_prior = np.zeros_like(deviations)
    if levels.typical_noise:
        distance = np.log(deviations / levels.typical_noise) / TYPICAL_NOISE_SPREAD
        log_prior -= (TYPICAL_NOISE_FREEDOM + 1) / 2 * np.log1p(distance**2 / TYPICAL_NOISE_FREEDOM)
    if levels.noise:
        known = max(levels.noise.deviation, levels.least_noise)
        log_prior -= levels.noise.freedom * (np.log(deviations) + (known / deviations) ** 2 / 2)
    return log_prior


def _binned(means: Floats, spreads: Floats, weights: Floats, plausibility: Floats) -> Floats:
    """Turn mixtures of normals into the chances of some bins, which are about equally likely over all of them."""
    nodes = ndtri((np.arange(OUTCOME_BINS) + 0.5) / OUTCOME_BINS)
    shares = weights * plausibility[:, None]
    matters = shares > 1e-3 * shares.max()
    points = (means[:, matters, None] + spreads[:, matters, None] * nodes).ravel()
    order = np.argsort(points)
    mass = np.cumsum(np.tile(np.repeat(shares[matters], len(nodes)), len(means))[order])
    edges = points[order][np.searchsorted(mass, mass[-1] * np.arange(1, OUTCOME_BINS) / OUTCOME_BINS)]

    below = np.zeros((*means.shape, len(edges)))
    is_live = weights > 1e-9  # most are not, and this is the costly step
    below[:, is_live] = ndtr((edges - means[:, is_live, None]) / spreads[:, is_live, None])
    below = np.einsum("sc,gsce->gse", weights, below)
    chances: Floats = np.diff(below, prepend=0.0, append=1.0).clip(min=0)
    return chances


def _normalised(log_joint: Floats) -> tuple[Floats, Floats]:
    """Return the logarithm of each row's sum, and its entries as shares of that."""
    peak = log_joint.max(axis=1, keepdims=True)
    joint = np.exp(log_joint - peak)
    total = joint.sum(axis=1, keepdims=True)
    return (peak + np.log(total))[:, 0], joint / total
