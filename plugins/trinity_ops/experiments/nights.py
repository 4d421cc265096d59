"""What a study can learn from the runs that the store already has."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from trinity_ops.experiments.levels import Collapses
from trinity_ops.store.backends import Store
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.download import published
from trinity_ops.store.nights import nightly_series
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.trinity_adapter.metrics import REWARD
from trinity_ops.verdict.baseline import history_of
from trinity_ops.verdict.judging import read_score
from trinity_ops.verdict.shifts import MIN_NIGHTS

CLEAR_GAIN, COLLAPSED_SHARE = 0.1, 0.25  # a night collapsed if it made under that share of a clear usual gain
# Runs that agree in these are about as noisy, whatever their settings.
_SETS_THE_NOISE = ("profile", "base model", "data", "judging")


def baseline_nights(store: Store, run: RunEntry, known: Sequence[RunEntry]) -> list[RunEntry]:
    """Return the baseline of the run's own series, or else of the nightly one if that is alike. It may be empty."""
    policy = read_policy(store, run.benchmark)
    nightly = nightly_series(known)
    is_alike = nightly and all(
        nightly[-1].comparison_parts.get(part) == run.comparison_parts.get(part) for part in _SETS_THE_NOISE
    )
    own = [each for each in known if each.comparison_key == run.comparison_key]
    for series in (own, nightly if is_alike else []):
        baseline = {night.run for night in read_score(run, history_of(series, policy), joins=False).baseline}
        if len(baseline) >= MIN_NIGHTS:
            return [night for night in series if night.run in baseline]
    return []


def collapses_among(nights: Sequence[RunEntry]) -> Collapses | None:
    """Return how often these nights of good code failed to learn, if any did. Such a run proves no commit bad."""
    gains = [(night.score or 0.0) - (night.base_score or 0.0) for night in nights]
    if len(gains) < MIN_NIGHTS or (usual := median(gains)) < CLEAR_GAIN:
        return None
    failed = [night for night, gain in zip(nights, gains, strict=True) if gain < usual * COLLAPSED_SHARE]
    return Collapses(fmean(night.score or 0.0 for night in failed), len(failed) / len(nights)) if failed else None


def reward_curve(store: Store, run: RunEntry) -> dict[int, float]:
    stored = StoredRun(store, run.benchmark, run.run)
    metrics = stored.training_metrics(published(stored))
    return {step: value for step, value in (metrics.curve(REWARD) if metrics else {}).items() if math.isfinite(value)}
