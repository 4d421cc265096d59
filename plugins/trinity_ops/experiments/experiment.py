"""Run every arm with the same seeds, and compare each with the reference."""

import logging
import math
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import json_digest
from trinity_ops.config.code import describe_code
from trinity_ops.config.options import Options
from trinity_ops.config.setting_classes import placement
from trinity_ops.config.site import Site
from trinity_ops.config.study_options import ExperimentOptions
from trinity_ops.experiments import wording
from trinity_ops.experiments.arms import Arm, arms_of, seeds_of
from trinity_ops.experiments.differences import SPEED_ERROR_RATE, Difference, compare_arms
from trinity_ops.experiments.nights import baseline_nights, reward_curve
from trinity_ops.experiments.noise import noise_of
from trinity_ops.experiments.results import ArmResult, ExperimentResult, TrialResult
from trinity_ops.experiments.survey import Survey
from trinity_ops.experiments.trials import Attempts, Recipe, Trial, best_by_trial
from trinity_ops.records.summary import Origin
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import SPEEDS, TRAINING_THROUGHPUT, RunEntry
from trinity_ops.verdict.judging import SPEED_SENSITIVITY, score_sensitivity

log = logging.getLogger(__name__)

CURVE_POINTS = 250
_Runs = dict[int, RunEntry]  # an arm's finished runs, by seed


class Experiment:
    kind = "experiment"

    def __init__(self, site: Site, store: Store, study: ExperimentOptions, shared: Options, survey: Survey) -> None:
        self._store, self._arms, self._label = store, arms_of(site, study, shared), shared.label
        self._seeds = seeds_of(study, shared)
        self._recipes, self._pins = dict[str, Recipe](), dict[str, dict[str, str]]()
        for arm in self._arms:
            code = {name: survey.pinned(name, each) for name, each in arm.code.items()}
            self._pins[arm.name] = {name: str(each.pinned) for name, each in code.items()}
            self._recipes[arm.name] = Recipe.of(site, arm.plan, arm.options, code, survey.packages)
        self.benchmark = self._arms[0].plan.benchmark
        self.runs_at_once = study.runs_at_once or max(survey.room_for(arm.plan.cluster) for arm in self._arms)
        # Without the number of seeds, so that asking for more goes on with the same experiment.
        identity = [[recipe.digest for recipe in self._recipes.values()], self._seeds[0], shared.group]
        self.id = f"{self.kind}-{json_digest(identity)[:12]}"
        self._group = shared.group or self.id

    def wanted(self, known: Sequence[RunEntry], attempts: Attempts) -> list[Trial]:
        """Go seed by seed, so that an experiment which is cut short has still compared every arm."""
        done = {key for key, run in self._runs_by_key(known).items() if run.status != "broken"}
        trials = [self._trial(arm, seed) for seed in self._seeds for arm in self._arms]
        missing = {trial.key: trial for trial in trials if trial.key not in done and trial.key not in attempts.started}
        return list(missing.values())  # two refs may be one commit

    def result(self, known: Sequence[RunEntry], attempts: Attempts, origin: Origin) -> ExperimentResult:
        published = self._runs_by_key(known)
        trials = {arm.name: [self._state(arm, seed, published, attempts) for seed in self._seeds] for arm in self._arms}
        by_id = {run.run: run for run in published.values()}
        finished = {
            name: {int(each.seed or 0): by_id[str(each.run)] for each in own if each.state == "finished"}
            for name, own in trials.items()
        }
        differences = self._differences(finished, known)
        is_running = any(each.state in ("waiting", "running") for own in trials.values() for each in own)
        arms = []
        for arm in self._arms:
            arms.append(self._arm_result(arm, trials[arm.name], finished, differences.get(arm.name, {})))
            if not is_running:  # each run's metrics are megabytes
                arms[-1].curve = self._mean_curve(finished[arm.name])
        status = "running" if is_running else wording.status_of(arms)
        about = {"id": self.id, "benchmark": self.benchmark, "group": self._group, "label": self._label}
        headline = wording.experiment_headline(arms)
        return ExperimentResult(**about, origin=origin, status=status, headline=headline, arms=arms)

    def _trial(self, arm: Arm, seed: int) -> Trial:
        return self._recipes[arm.name].trial(seed, "experiment", self._group, arm.name)

    def _runs_by_key(self, known: Sequence[RunEntry]) -> dict[str, RunEntry]:
        return best_by_trial(known)

    def _state(self, arm: Arm, seed: int, published: Mapping[str, RunEntry], attempts: Attempts) -> TrialResult:
        key = self._recipes[arm.name].key(seed)
        run = published.get(key)
        if run and run.status != "broken":
            return TrialResult(seed=seed, state="finished", run=run.run, value=run.score)
        if key in attempts.running or key not in attempts.started:
            return TrialResult(seed=seed, state="running" if key in attempts.running else "waiting")
        cause = run.headline if run else "Its DAG run ended, and left no verdict."
        return TrialResult(seed=seed, state="broken", run=run.run if run else None, cause=cause)

    def _differences(
        self, finished: Mapping[str, _Runs], known: Sequence[RunEntry]
    ) -> dict[str, dict[str, Difference]]:
        """Return each later arm's difference from the reference, by measure."""
        (_, reference), *others = finished.items()
        if not reference:
            return {}
        first = next(iter(reference.values()))
        nights = baseline_nights(self._store, first, known)
        by_measure = {
            "score": compare_arms(
                _scores(reference),
                {name: _scores(runs) for name, runs in others},
                borrowed=noise_of([night.score or 0.0 for night in nights]),
                least_noise=score_sensitivity(first.tasks).least_noise,
            )
        }
        for measure in SPEEDS:
            timed = {arm.name: self._comparable(arm, finished[arm.name], first, measure) for arm in self._arms}
            timed_nights = self._comparable(self._arms[0], dict(enumerate(nights)), first, measure)
            by_measure[measure] = compare_arms(
                _log_speeds(timed.pop(self._arms[0].name), measure),
                {name: _log_speeds(runs, measure) for name, runs in timed.items()},
                borrowed=noise_of(list(_log_speeds(timed_nights, measure).values())),
                least_noise=SPEED_SENSITIVITY.least_noise,
                least_difference=SPEED_SENSITIVITY.least_shift,
                tests=len(SPEEDS) * len(others),
                error_rate=SPEED_ERROR_RATE,
            )
        return {name: {measure: found[name] for measure, found in by_measure.items()} for name, _ in others}

    def _comparable(self, arm: Arm, runs: _Runs, reference: RunEntry, measure: str) -> _Runs:
        """Return the runs whose speed compares with the reference's: on its hardware, unless the arm varies that."""
        timed = {seed: run for seed, run in runs.items() if measure in run.speeds and not run.resumed}
        if placement(arm.plan.trinity) != placement(self._arms[0].plan.trinity):
            return timed
        setting = reference.speeds[measure].setting if measure in reference.speeds else None
        return {seed: run for seed, run in timed.items() if run.speeds[measure].setting == setting}

    def _arm_result(
        self, arm: Arm, trials: list[TrialResult], finished: Mapping[str, _Runs], differences: dict[str, Difference]
    ) -> ArmResult:
        runs = list(finished[arm.name].values())
        result = ArmResult(
            name=arm.name, varied=arm.varied, code=self._pins[arm.name], outcome="no result", trials=trials
        )
        if not runs:
            return result
        outcomes = {each.outcome for each in differences.values()}
        if arm is self._arms[0]:
            result.outcome = "reference"
        elif "worse" in outcomes:
            result.outcome = "worse"
        else:
            result.outcome = "better" if "better" in outcomes else "cannot tell yet"
        result.differences = differences
        result.score = fmean(run.score or 0.0 for run in runs)
        result.base_score = fmean(run.base_score or 0.0 for run in runs)
        for measure in SPEEDS:
            if speeds := [run.speeds[measure].tokens_per_second for run in runs if measure in run.speeds]:
                result.speeds[measure] = geometric_mean(speeds)
        hours = [run.gpu_hours for run in runs if run.gpu_hours is not None]
        result.gpu_hours = sum(hours) if len(hours) == len(runs) else None
        result.code, reference = runs[-1].code, list(finished[self._arms[0].name].values())
        result.caveat = _caveat(runs, reference)
        alike = self._comparable(arm, finished[arm.name], (reference or runs)[0], TRAINING_THROUGHPUT)
        if not result.caveat and result.speeds and len(alike) < len(runs):
            result.caveat = (
                f"{len(runs) - len(alike)} run(s) were resumed or on other hardware, so their speed is not compared"
            )
        return result

    def _mean_curve(self, runs: _Runs) -> dict[int, float]:
        curves = []
        for run in runs.values():
            try:
                curves.append(reward_curve(self._store, run))
            except (OpsError, OSError) as error:
                log.warning("Skipped the curve of %s: %s", run, error)
        steps = sorted({step for curve in curves for step in curve})
        width = max(1, math.ceil(len(steps) / CURVE_POINTS))
        stretches = (steps[start : start + width] for start in range(0, len(steps), width))
        return {own[-1]: fmean(curve[step] for curve in curves for step in own if step in curve) for own in stretches}


def _scores(runs: _Runs) -> dict[int, float]:
    return {seed: run.score or 0.0 for seed, run in runs.items()}


def _log_speeds(runs: _Runs, measure: str) -> dict[int, float]:
    return {seed: math.log(run.speeds[measure].tokens_per_second) for seed, run in runs.items()}


def _caveat(runs: Sequence[RunEntry], reference: Sequence[RunEntry]) -> str | None:
    """Say what else than the varied settings could be behind a difference."""

    def differing(among: Sequence[RunEntry], parts: Sequence[str]) -> str:
        return " and ".join(part for part in parts if len({run.comparison_parts.get(part) for run in among}) > 1)

    if len({describe_code(run.code) for run in runs}) > 1:
        return f"its branch moved meanwhile, and its first run had {describe_code(runs[0].code)}"
    if within := differing(runs, list(runs[0].comparison_parts)):
        return f"its runs differ from each other in {within}, so a file has changed between them"
    if across := differing([*reference[:1], runs[0]], ("data", "judging")):
        return f"it differs from the reference in {across}, so the two scores may not measure the same"
    return None
