"""Studies on made-up runs: the real planning, git, publishing and store, with a function in place of training."""

import random
from itertools import count

from tests.support.nights import finished_run, run_id
from tests.support.repositories import GitRepository
from trinity_ops.base.files import write_atomically
from trinity_ops.cluster.code.pins import cache_of, pin
from trinity_ops.config.options import Options
from trinity_ops.config.run_plan import plan_run
from trinity_ops.config.site import Site
from trinity_ops.config.study_options import BisectOptions, ExperimentOptions, split_study_options
from trinity_ops.experiments.bisection import Bisection
from trinity_ops.experiments.bisection_plan import plan_bisection
from trinity_ops.experiments.requests import checked_arms, experiment_of, survey_for_arms, survey_for_bisection
from trinity_ops.experiments.survey import survey_code
from trinity_ops.experiments.trials import Attempts
from trinity_ops.records.summary import Origin
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.stages.publish.outcome import Failure, record_outcome
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store import index
from trinity_ops.store.backends import open_store
from trinity_ops.store.stored_run import StoredRun

ORIGIN = Origin(dag_id="experiment", run_id="one")


class Lab:
    """`outcome(commit's number, options)` gives a run's tasks solved of 100, `finished_run`'s settings, or the stage
    in which it breaks.
    """

    def __init__(self, folder, commits=0, **site):
        self.repository, self.runs, self._nights = GitRepository(folder / "envs"), folder / "runs", count()
        for number in range(commits + 1):
            self.repository.commit(f"Change {number}")
        self.commits = self.repository.commits
        code = {"my-envs": {"git": str(self.repository.path), "ref": "main"}}
        self.site = Site(run_root=str(self.runs), store=str(folder / "store"), profile="cpu", code=code, **site)
        self.store = open_store(self.site.store)
        self.store.check()
        self.outcome, self.started = lambda commit, options: 50, []

    def known(self):
        return index.entries(self.store)

    def night(self, commit, **settings):
        """Run the night on which the branch stands at that commit."""
        self.repository.git("update-ref", "refs/heads/main", self.commits[commit])
        return self.run("bench_countdown", {"options": {"seed": len(self.known())}, "purpose": "nightly"}, **settings)

    def run(self, dag_id, conf, **settings):
        options, night = Options(**conf.get("options", conf)), next(self._nights)
        plan = plan_run(self.site, "countdown", options, conf.get("purpose", "manual"))
        plan.trial = conf.get("trial")
        plan.code = {name: pin(name, code, cache_of(self.runs)) for name, code in plan.code.items()}
        outcome = self.outcome(self.commits.index(plan.code["my-envs"].pinned), options)
        stored, origin = StoredRun(self.store, "countdown", run_id(night)), {"dag_id": dag_id, "run_id": str(night)}
        if isinstance(outcome, str):
            return record_outcome(stored, Failure(outcome, "It raised."), Origin(**origin), plan)
        settings |= outcome if isinstance(outcome, dict) else {"solved": outcome}
        curve = settings.pop("curve", None)
        run = finished_run(self.runs, night, **settings)
        run.plan = plan
        run.save()
        if curve:
            chance, steps = random.Random(night), range(1, (options.total_steps or 40) + 1)
            trainer = {step: {"critic/score/mean": curve(step) + chance.gauss(0, 0.01)} for step in steps}
            write_atomically(run.folder.training_metrics, TrainingMetrics(trainer).to_json())
        publish(run, self.store, origin)
        return stored.summary()

    def drive(self, make_study):
        """Do what the operator does, one trial at a time. Return the study as it ends, and its attempts."""
        self.started = []
        while True:
            study, attempts = make_study(), Attempts([each.key for each in self.started])
            if not (wanted := study.wanted(self.known(), attempts)):
                return study, attempts
            self.started.append(wanted[0])
            self.run(wanted[0].dag_id, wanted[0].conf)

    def experiment(self, **conf):
        conf["benchmark"] = "countdown"
        arms = checked_arms(self.site, *split_study_options(ExperimentOptions, conf, "the test"))
        survey = survey_code(survey_for_arms(self.site, arms))
        study, attempts = self.drive(lambda: experiment_of(self.site, self.store, conf, survey))
        return study.result(self.known(), attempts, ORIGIN)

    def bisect(self, **conf):
        options = split_study_options(BisectOptions, conf | {"benchmark": "countdown"}, "the test")
        plan = plan_bisection(self.site, self.store, *options)
        survey = survey_code(survey_for_bisection(self.site, plan))
        study, attempts = self.drive(lambda: Bisection(self.site, self.store, plan, survey, self.known()))
        return study.result(self.known(), attempts, ORIGIN)


def noisy(level, options, deviation=1.5):
    return round(random.Random(options.seed).gauss(level, deviation))
