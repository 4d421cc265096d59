"""Gather what the store's runs say about each commit: this bisection's own, other studies', and the nights."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from trinity_ops.config.code import Commit
from trinity_ops.experiments.bisection_plan import BisectionPlan
from trinity_ops.experiments.bisection_trials import BisectionTrials
from trinity_ops.experiments.levels import Level, Levels
from trinity_ops.experiments.nights import baseline_nights, collapses_among
from trinity_ops.experiments.noise import noise_of
from trinity_ops.experiments.posterior import Measurement
from trinity_ops.experiments.results import TrialResult
from trinity_ops.store.backends import Store
from trinity_ops.store.nights import may_be_night
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.verdict.judging import SPEED_SENSITIVITY, score_sensitivity

TYPICAL_SPEED_NOISE = 0.03


class Evidence:
    def __init__(
        self,
        store: Store,
        plan: BisectionPlan,
        commits: Sequence[Commit],
        trials: BisectionTrials,
        known: Sequence[RunEntry],
    ) -> None:
        self._store, self._plan, self._trials, self._known = store, plan, trials, known
        self._good_nights = [run for run in known if run.run in plan.good_nights]
        self._bad_nights = [run for run in known if run.run in plan.bad_nights]
        self.measurements: list[Measurement] = []
        self.results: dict[int, list[TrialResult]] = defaultdict(list)  # by commit
        self._failures: dict[int, list[RunEntry]] = defaultdict(list)

        runs = self._runs_in_range(commits)
        self._series = self._find_series([run for number, run in runs if trials.whole(number).made(run)])
        for number, run in runs:
            is_fresh = trials.is_fresh(number, run)
            counts_in_a_level = run.run in (*plan.good_nights, *plan.bad_nights)
            if is_fresh or (self._is_of_series(run) and not counts_in_a_level):
                self._add(number, run, is_fresh)
        self.levels = trials.parting.levels if trials.parting else self._find_levels()

    def untestable(self, started: Collection[str]) -> set[int]:
        """Return the commits whose runs tell nothing. An earlier bisection's one failure may be the cluster's."""
        measured = {each.commit for each in self.measurements if each.is_fresh}
        failing = {number for number, runs in self._failures.items() if len(runs) > 1 or runs[0].trial in started}
        return failing - measured

    def _runs_in_range(self, commits: Sequence[Commit]) -> list[tuple[int, RunEntry]]:
        numbers = {commit.id: number for number, commit in enumerate(commits)}
        others = {name: code.pinned for name, code in self._trials.others.items()}
        alike = [run for run in self._known if others.items() <= run.code.items()]
        return [(numbers[commit], run) for run in alike if (commit := run.code.get(self._plan.package, "")) in numbers]

    def _find_series(self, whole_trials: Sequence[RunEntry]) -> RunEntry | None:
        """Return a finished run of the series that the trials belong to, if that is known yet."""
        nights = [] if self._plan.has_own_options else [*self._good_nights[-1:], *self._bad_nights]
        return next((run for run in (*whole_trials, *nights) if run.comparison_key), None)

    def _is_of_series(self, run: RunEntry) -> bool:
        if not self._series or run.comparison_key != self._series.comparison_key:
            return False
        if self._plan.fault.symptom != "speed":
            return True
        speeds = [each.speeds.get(str(self._plan.fault.detail)) for each in (self._series, run)]
        return len({speed.setting if speed else None for speed in speeds}) == 1

    def _add(self, number: int, run: RunEntry, is_fresh: bool) -> None:
        is_on_other_hardware = self._plan.fault.symptom == "speed" and not self._is_of_series(run)
        value = None if is_on_other_hardware else self._trials.value_of(run)
        if value is not None:
            self.measurements.append(Measurement(number, value, is_fresh))
        elif is_fresh:
            self._failures[number].append(run)
        result = TrialResult(seed=run.seed, state="finished", run=run.run, value=value)
        if run.status == "broken":
            result.state, result.cause = "broken", run.headline
        self.results[number].append(result)

    def _values(self, nights: Sequence[RunEntry]) -> list[float]:
        alike = [run for run in nights if self._is_of_series(run) or (self._series and run.status == "broken")]
        return [value for run in alike if (value := self._trials.value_of(run)) is not None]

    def _find_levels(self) -> Levels:
        good, bad = self._values(self._good_nights), self._values(self._bad_nights)
        levels = Levels(good=_level_of(good), bad=_level_of(bad))
        if self._plan.fault.kind == "binary" or not self._series:
            return levels
        steady = good if len(good) > 1 else self._values(baseline_nights(self._store, self._series, self._known))
        levels = replace(levels, noise=noise_of(steady) if len(steady) > 1 else None)
        if self._plan.fault.symptom == "speed":
            return replace(levels, typical_noise=TYPICAL_SPEED_NOISE, least_noise=SPEED_SENSITIVITY.least_noise)
        first, last = min(self._plan.good_nights, default=""), max(self._plan.good_nights, default="")
        meanwhile = [run for run in self._known if first <= run.run <= last and may_be_night(run)]
        return replace(
            levels,
            typical_noise=0.5 / math.sqrt(self._series.tasks),  # of sampling that many tasks
            least_noise=score_sensitivity(self._series.tasks).least_noise,
            collapses=collapses_among(list(filter(self._is_of_series, meanwhile))),
        )


def _level_of(values: Sequence[float]) -> Level | None:
    return Level(fmean(values), len(values)) if values else None
