"""Find the commit behind a fault, by running wherever a run tells most."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from statistics import fmean

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.files import json_digest
from trinity_ops.config.options import Options
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site
from trinity_ops.experiments.bisection_plan import BisectionPlan
from trinity_ops.experiments.levels import Level, Levels
from trinity_ops.experiments.nights import baseline_nights, reward_curve
from trinity_ops.experiments.noise import noise_of
from trinity_ops.experiments.parting import Parting, parting_step
from trinity_ops.experiments.posterior import Belief, Measurement, assess, conclude, default_budget
from trinity_ops.experiments.results import BisectionResult, CommitResult, TrialResult
from trinity_ops.experiments.survey import Survey
from trinity_ops.experiments.trials import Attempts, Recipe, Trial, seed_for
from trinity_ops.records.summary import Origin
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.verdict.judging import SPEED_SENSITIVITY, score_sensitivity

log = logging.getLogger(__name__)

CURVES = 14  # of the latest good nights
SHORT_RUNS_TASKS = 8  # a shortened run is judged by its curve, so its evaluation only has to happen
TYPICAL_SPEED_NOISE = 0.03
SHOWN_PROBABILITY, SHOWN_COMMITS = 0.001, 40


@dataclass
class _Evidence:
    levels: Levels
    measurements: list[Measurement] = field(default_factory=list)
    untestable: set[int] = field(default_factory=set)
    trials: dict[int, list[TrialResult]] = field(default_factory=dict)  # by commit


class Bisection:
    runs_at_once = 1  # each run decides where the next goes

    def __init__(
        self, site: Site, store: Store, plan: BisectionPlan, survey: Survey, known: Sequence[RunEntry]
    ) -> None:
        self._site, self._store, self._plan, self._survey = site, store, plan, survey
        self.benchmark, self._commits = plan.benchmark, survey.commits
        self._others = {name: survey.pinned(name, code) for name, code in plan.others.items()}
        self._good_nights = [run for run in known if run.run in plan.good_nights]
        self._bad_nights = [run for run in known if run.run in plan.bad_nights]
        self._recipe, self._value_of = cache(self._make_recipe), cache(self._read_value)
        self._runs = {run.run: run for run in known}
        options = Options(**plan.options)
        self._whole = options, site.plan(plan.benchmark, options)
        shortened = self._shortened()
        self._parting = shortened[0] if shortened else None
        self._short = shortened[1] if shortened else self._whole
        ends = [self._recipe(number, False).digest for number in (0, len(self._commits) - 1)]
        self.id = f"bisect-{json_digest([ends, str(plan.fault), options.group])[:12]}"
        self._group, self._budget = options.group or self.id, plan.max_runs or default_budget(max(self._suspects, 1))

    @property
    def _suspects(self) -> int:
        return len(self._commits) - 1

    def wanted(self, known: Sequence[RunEntry], attempts: Attempts) -> list[Trial]:
        if attempts.running or len(attempts.started) >= self._budget or not self._suspects:
            return []
        if (number := self._believe(self._evidence(known, attempts)).next_commit) is None:
            return []
        recipe, commit = self._recipe(number, bool(self._parting)), self._commits[number]
        taken = {run.trial for run in known}.union(attempts.started)
        # Each run gets a seed of its own, as the arithmetic takes their noise to be independent.
        seeds = (seed_for(self._whole[0].seed, commit.id, repeat) for repeat in count())
        seed = next(seed for seed in seeds if recipe.key(seed) not in taken)
        return [recipe.trial(seed, "bisect", self._group, str(commit))]

    def result(self, known: Sequence[RunEntry], attempts: Attempts, origin: Origin) -> BisectionResult:
        evidence = self._evidence(known, attempts)
        belief = self._believe(evidence)
        found = conclude(belief)
        likeliest = sorted(range(len(self._commits)), key=lambda number: -belief.probabilities[number])[:SHOWN_COMMITS]
        shown = {number for number in likeliest if belief.probabilities[number] >= SHOWN_PROBABILITY}
        measure = f"training reward by step {self._parting.step}" if self._parting else str(self._plan.fault)
        result = BisectionResult(
            id=self.id,
            benchmark=self.benchmark,
            group=self._group,
            label=self._whole[0].label,
            origin=origin,
            status="running" if attempts.running else found.outcome,
            headline="",
            package=self._plan.package,
            measure=measure,
            probability=found.probability,
            first=None if found.first is None else self._commits[found.first],
            last=None if found.last is None else self._commits[found.last],
            not_the_code=found.not_the_code,
            suspects=self._suspects,
            new_runs=len(attempts.started),
            commits=[
                CommitResult(
                    **self._commits[number].model_dump(),
                    number=number,
                    probability=belief.probabilities[number],
                    is_untestable=number in evidence.untestable,
                    trials=evidence.trials.get(number, []),
                )
                for number in sorted(shown | evidence.trials.keys())
            ],
        )
        result.headline = self._headline(result, (found.last or 0) - (found.first or 0) + 1, belief)
        return result

    def _headline(self, result: BisectionResult, commits_left: int, belief: Belief) -> str:
        if not self._suspects:
            return f"the code is not the cause: {result.package} is at {self._commits[0]} at both ends"
        if not (result.first and result.last):
            return f"the code is not the cause ({result.probability:.1%}): today both ends of {result.package} do alike"
        if result.status == "commit":
            return f"the first bad commit of {result.package} is {result.first} ({result.probability:.1%})"
        text = (
            f"the first bad commit of {result.package} is one of {commits_left}, from {result.first} to {result.last}"
        )
        text += f" ({result.probability:.1%}), or else the code is not the cause ({result.not_the_code:.1%})"
        if result.status == "running":
            return text
        if belief.next_commit is None:
            return f"{text}; the commits that would tell cannot be tested"
        return f"{text}; it stopped at its budget of {self._budget} run(s), and goes on if you run it again"

    def _believe(self, evidence: _Evidence) -> Belief:
        if not self._suspects:
            return Belief(probabilities=[0.0], not_the_code=1.0, next_commit=None)
        return assess(
            self._suspects, evidence.measurements, evidence.untestable, evidence.levels, self._plan.fault.kind
        )

    def _evidence(self, known: Sequence[RunEntry], attempts: Attempts) -> _Evidence:
        self._runs = {run.run: run for run in known}
        numbers = {commit.id: number for number, commit in enumerate(self._commits)}
        others = {name: code.pinned for name, code in self._others.items()}
        in_range = [
            (numbers[run.code[self._plan.package]], run)
            for run in known
            if run.code.get(self._plan.package) in numbers and others.items() <= run.code.items()
        ]
        fresh = [(number, run) for number, run in in_range if self._is_fresh(number, run)]
        series = self._series([run for number, run in fresh if self._recipe(number, False).made(run)])
        evidence = _Evidence(self._levels(series, [run for _, run in fresh], known))
        nights = {run.run for run in (*self._good_nights, *self._bad_nights)}
        older = [(n, run) for n, run in in_range if (n, run) not in fresh and run.run not in nights]
        older = [(n, run) for n, run in older if series and self._is_of(series, run)]

        failures: dict[int, list[RunEntry]] = {}
        for number, run in [*older, *fresh]:
            value, is_fresh = self._value_of(run.run), (number, run) in fresh
            if value is not None:
                evidence.measurements.append(Measurement(number, value, is_fresh))
            elif is_fresh:
                failures.setdefault(number, []).append(run)
            is_broken = run.status == "broken"
            state = TrialResult(seed=run.seed, state="broken" if is_broken else "finished", run=run.run, value=value)
            state.cause = run.headline if is_broken else None
            evidence.trials.setdefault(number, []).append(state)
        measured = {each.commit for each in evidence.measurements if each.is_fresh}
        for number, runs in failures.items():
            # An earlier try's one failure may have been the cluster's.
            if number not in measured and (len(runs) > 1 or runs[0].trial in attempts.started):
                evidence.untestable.add(number)
        return evidence

    def _is_fresh(self, number: int, run: RunEntry) -> bool:
        """Whether it ran on today's cluster packages and settings, for this study or for any other."""
        return any(self._recipe(number, is_short).made(run) for is_short in {False, bool(self._parting)})

    def _series(self, fresh: Sequence[RunEntry]) -> RunEntry | None:
        """Return a finished run of the series that the trials belong to, if that is known yet."""
        nights = [] if self._plan.has_own_options else [*self._good_nights[-1:], *self._bad_nights]
        return next((run for run in (*fresh, *nights) if run.comparison_key), None)

    def _is_of(self, series: RunEntry, run: RunEntry) -> bool:
        if self._plan.fault.symptom == "speed":
            speeds = [each.speeds.get(str(self._plan.fault.detail)) for each in (series, run)]
            if len({speed and speed.setting for speed in speeds}) > 1:
                return False
        return run.comparison_key == series.comparison_key

    def _levels(self, series: RunEntry | None, fresh: Sequence[RunEntry], known: Sequence[RunEntry]) -> Levels:
        if self._parting:
            return self._parting.levels

        def values(runs: Sequence[RunEntry]) -> list[float]:
            alike = [run for run in runs if series and (run.status == "broken" or self._is_of(series, run))]
            return [value for run in alike if (value := self._value_of(run.run)) is not None]

        good, bad = values(self._good_nights), values(self._bad_nights)
        good_level, bad_level = (Level(fmean(each), len(each)) if each else None for each in (good, bad))
        if self._plan.fault.kind == "binary":
            return Levels(good_level, bad_level)
        noise = noise_of(good if len(good) > 1 or not series else values(baseline_nights(self._store, series, known)))
        if self._plan.fault.symptom == "speed":
            typical, least = TYPICAL_SPEED_NOISE, SPEED_SENSITIVITY.least_noise
        else:
            tasks = series.tasks if series else max([run.tasks for run in fresh], default=0) or 100
            typical, least = 0.5 / math.sqrt(tasks), score_sensitivity(tasks).least_noise
        return Levels(good_level, bad_level, noise if noise.freedom else None, typical, least)

    def _read_value(self, run_id: str) -> float | None:
        run = self._runs[run_id]
        try:
            if self._parting:
                return self._parting.value_of(reward_curve(self._store, run)) if run.status != "broken" else None
            return self._plan.fault.value_of(run, self._store)
        except Transient:  # another try of the task will read it
            raise
        except OpsError as error:
            log.warning("Skipped %s: %s", run, error)
            return None

    def _make_recipe(self, number: int, is_short: bool) -> Recipe:
        options, plan = self._short if is_short else self._whole
        commit = self._plan.bad.model_copy(update={"pinned": self._commits[number].id})
        return Recipe.of(self._site, plan, options, self._others | {self._plan.package: commit}, self._survey.packages)

    def _shortened(self) -> tuple[Parting, tuple[Options, Plan]] | None:
        """Return where the nights' curves part, with the settings that train only that far."""
        options, plan = self._whole
        if self._plan.fault.symptom != "score" or self._plan.has_own_options or _rate_depends_on_length(plan):
            return None
        try:
            good, bad = (
                [reward_curve(self._store, run) for run in nights]
                for nights in (self._good_nights[-CURVES:], self._bad_nights[:CURVES])
            )
            if not (parting := parting_step(good, bad)):
                return None
            shorter = options.model_copy(update={"total_steps": parting.step, "eval_limit": SHORT_RUNS_TASKS})
            return parting, (shorter, self._site.plan(self.benchmark, shorter))
        except Transient:
            raise
        except OpsError as error:
            log.warning("Training to the end, as the runs cannot be shortened: %s", error)
            return None


def _rate_depends_on_length(plan: Plan) -> bool:
    """Whether a shorter run would warm up or decay differently, so that its curve could not be compared."""
    shaping = {key.rpartition(".")[2]: value for key, value in plan.trinity.items() if "optim" in key and value}
    schedules = {shaping.get(key, "constant") for key in ("lr_scheduler_type", "warmup_style")}
    return schedules != {"constant"} or "lr_warmup_steps_ratio" in shaping
