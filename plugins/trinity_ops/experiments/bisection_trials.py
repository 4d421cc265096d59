"""How a bisection runs each commit: to the end, or only as far as the nights' training curves part."""

import logging
from collections.abc import Sequence
from functools import cache

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.config.options import Options
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site
from trinity_ops.experiments.bisection_plan import BisectionPlan
from trinity_ops.experiments.nights import reward_curve
from trinity_ops.experiments.parting import Parting, parting_step
from trinity_ops.experiments.survey import Survey
from trinity_ops.experiments.symptoms import Fault, crashed_in
from trinity_ops.experiments.trials import Recipe
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import RunEntry

log = logging.getLogger(__name__)

CURVES = 14  # of the good nights and of the bad ones
SHORT_RUNS_TASKS = 8  # a shortened run is judged by its curve, so its evaluation only has to happen


class BisectionTrials:
    def __init__(
        self, site: Site, store: Store, plan: BisectionPlan, survey: Survey, known: Sequence[RunEntry]
    ) -> None:
        self._site, self._store, self._plan, self._survey = site, store, plan, survey
        self.others = {name: survey.pinned(name, code) for name, code in plan.others.items()}
        self.options = Options(**plan.options)
        self._plans = cache(self._make_plan)
        self.parting = self._find_parting(known)
        self.fault = plan.fault
        last = len(survey.commits) - 1
        at_bad_end = [run for run in known if self.is_fresh(last, run)]
        is_stage_unknown = plan.fault.symptom == "crash" and not plan.fault.detail
        # Until the bad end has shown its crash, that cannot be told from a commit that cannot be tested.
        self.must_run_bad_end = is_stage_unknown and all(
            run.status == "broken" and not crashed_in(run) for run in at_bad_end
        )
        if is_stage_unknown:
            self.fault = Fault(symptom="crash", detail=next(filter(None, map(crashed_in, at_bad_end)), None))

    def whole(self, number: int) -> Recipe:
        return self._recipe(number, None)

    def next(self, number: int) -> Recipe:
        """Return how a new run of that commit is made."""
        return self._recipe(number, self.parting.step if self.parting else None)

    def is_fresh(self, number: int, run: RunEntry) -> bool:
        """Whether it ran on today's cluster packages and settings, for this study or for any other."""
        return bool(run.trial) and (self.whole(number).made(run) or self.next(number).made(run))

    def value_of(self, run: RunEntry) -> float | None:
        """Return what the bisection measures, or None for a run that does not tell it."""
        try:
            if not self.parting:
                return self.fault.value_of(run, self._store)
            return None if run.status == "broken" else self.parting.value_of(reward_curve(self._store, run))
        except Transient:  # another try of the task will read it
            raise
        except OpsError as error:
            log.warning("Skipped %s: %s", run, error)
            return None

    def _recipe(self, number: int, steps: int | None) -> Recipe:
        options, plan = self._plans(steps)
        commit = self._plan.bad.model_copy(update={"pinned": self._survey.commits[number].id})
        return Recipe.of(self._site, plan, options, self.others | {self._plan.package: commit}, self._survey.packages)

    def _make_plan(self, steps: int | None) -> tuple[Options, Plan]:
        shortening = {"total_steps": steps, "eval_limit": SHORT_RUNS_TASKS} if steps else {}
        options = self.options.model_copy(update=shortening)
        return options, self._site.plan(self._plan.benchmark, options)

    def _find_parting(self, known: Sequence[RunEntry]) -> Parting | None:
        _, whole_run = self._plans(None)
        if self._plan.fault.symptom != "score" or self._plan.has_own_options or _rate_depends_on_length(whole_run):
            return None
        good, bad = self._plan.good_nights[-CURVES:], self._plan.bad_nights[:CURVES]
        try:
            curves = {run.run: reward_curve(self._store, run) for run in known if run.run in (*good, *bad)}
            parting = parting_step([curves.get(run, {}) for run in good], [curves.get(run, {}) for run in bad])
            if parting:
                self._plans(parting.step)  # which may be refused
        except Transient:
            raise
        except OpsError as error:
            log.warning("Training to the end, as the runs cannot be shortened: %s", error)
            return None
        return parting


def _rate_depends_on_length(plan: Plan) -> bool:
    """Whether a shorter run would warm up or decay differently, so that its curve could not be compared."""
    shaping = {key.rpartition(".")[2]: value for key, value in plan.trinity.items() if "optim" in key and value}
    schedules = {shaping.get(key, "constant") for key in ("lr_scheduler_type", "warmup_style")}
    return schedules != {"constant"} or "lr_warmup_steps_ratio" in shaping
