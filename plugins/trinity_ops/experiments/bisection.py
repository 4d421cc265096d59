"""Find the commit behind a fault, by running wherever a run tells most."""

from collections.abc import Sequence
from itertools import count

from trinity_ops.base.files import json_digest
from trinity_ops.config.site import Site
from trinity_ops.experiments.bisection_evidence import Evidence
from trinity_ops.experiments.bisection_plan import BisectionPlan
from trinity_ops.experiments.bisection_trials import BisectionTrials
from trinity_ops.experiments.posterior import Belief, assess, conclude, default_budget
from trinity_ops.experiments.results import BisectionResult, CommitResult
from trinity_ops.experiments.survey import Survey
from trinity_ops.experiments.trials import Attempts, Trial, seed_for
from trinity_ops.records.summary import Origin
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import RunEntry

SHOWN_PROBABILITY, SHOWN_COMMITS = 0.001, 40


class Bisection:
    """It holds for one reading of the store, `known`."""

    runs_at_once = 1  # each run decides where the next goes

    def __init__(
        self, site: Site, store: Store, plan: BisectionPlan, survey: Survey, known: Sequence[RunEntry]
    ) -> None:
        self._plan, self._commits, self._suspects = plan, survey.commits, len(survey.commits) - 1
        self._trials = BisectionTrials(site, store, plan, survey, known)
        self._evidence = Evidence(store, plan, survey.commits, self._trials, known)
        self._options, self._budget = self._trials.options, plan.max_runs or default_budget(max(self._suspects, 1))
        ends = [self._trials.whole(number).digest for number in (0, self._suspects)]
        self.benchmark = plan.benchmark
        self.id = f"bisect-{json_digest([ends, str(plan.fault), self._options.group])[:12]}"
        self._group = self._options.group or self.id

    def wanted(self, known: Sequence[RunEntry], attempts: Attempts) -> list[Trial]:
        if attempts.running or len(attempts.started) >= self._budget or not self._suspects:
            return []
        number = self._suspects if self._trials.must_run_bad_end else self._believe(attempts).next_commit
        if number is None:
            return []
        recipe, commit = self._trials.next(number), self._commits[number]
        taken = {run.trial for run in known}.union(attempts.started)
        # Each run gets a seed of its own, as the arithmetic takes their noise to be independent.
        seeds = (seed_for(self._options.seed, commit.id, repeat) for repeat in count())
        seed = next(seed for seed in seeds if recipe.key(seed) not in taken)
        return [recipe.trial(seed, "bisect", self._group, str(commit))]

    def result(self, known: Sequence[RunEntry], attempts: Attempts, origin: Origin) -> BisectionResult:
        belief, parting = self._believe(attempts), self._trials.parting
        runs, untestable = self._evidence.results, self._evidence.untestable(attempts.started)
        found = conclude(belief)
        likeliest = sorted(range(len(self._commits)), key=lambda number: -belief.probabilities[number])[:SHOWN_COMMITS]
        shown = {number for number in likeliest if belief.probabilities[number] >= SHOWN_PROBABILITY}
        measure = f"training reward by step {parting.step}" if parting else str(self._trials.fault)
        result = BisectionResult(
            id=self.id,
            benchmark=self.benchmark,
            group=self._group,
            label=self._options.label,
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
                    is_untestable=number in untestable,
                    trials=runs.get(number, []),
                )
                for number in sorted(shown | runs.keys())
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

    def _believe(self, attempts: Attempts) -> Belief:
        if not self._suspects:
            return Belief(probabilities=[0.0], not_the_code=1.0, next_commit=None)
        evidence, untestable = self._evidence, self._evidence.untestable(attempts.started)
        return assess(self._suspects, evidence.measurements, untestable, evidence.levels, self._plan.fault.kind)
