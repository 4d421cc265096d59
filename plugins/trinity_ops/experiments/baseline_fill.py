"""Fill a new baseline today, with runs of the benchmark's own DAG that differ only in their seeds."""

from collections.abc import Sequence

from trinity_ops.base.errors import OpsError
from trinity_ops.config.names import dag_id_of
from trinity_ops.config.options import Options
from trinity_ops.config.site import Site
from trinity_ops.config.study_options import ExperimentOptions
from trinity_ops.experiments.arms import Arm
from trinity_ops.experiments.experiment import Experiment
from trinity_ops.experiments.survey import Survey
from trinity_ops.experiments.trials import Trial
from trinity_ops.store.backends import Store
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.verdict.baseline import history_of


def check_fill(study: ExperimentOptions, arms: Sequence[Arm]) -> None:
    if not study.fill_baseline:
        return
    if given := [name for name in ("vary", "seeds", "runs_at_once") if getattr(study, name)]:
        raise OpsError(f"fill_baseline runs the nightly settings one after another, so it cannot go with {given[0]}.")
    if not all(code.is_sites_own for code in arms[0].code.values()):
        raise OpsError("Only runs of the site's own code join a baseline. Leave out code.")


class BaselineFill(Experiment):
    kind = "baseline"

    def __init__(self, site: Site, store: Store, study: ExperimentOptions, shared: Options, survey: Survey) -> None:
        super().__init__(site, store, study, shared, survey)
        self.runs_at_once = 1  # the DAG takes one run at a time, and a night that falls due must get its turn

    def _trial(self, arm: Arm, seed: int) -> Trial:
        label = f"{self.id}, seed {seed}"  # a run of that DAG is no trial, so this is what tells it as ours
        conf = arm.options.given() | {"seed": seed, "group": self._group, "label": label}
        return Trial(self._recipes[arm.name].key(seed), label, dag_id_of(self.benchmark), conf)

    def _runs_by_key(self, known: Sequence[RunEntry]) -> dict[str, RunEntry]:
        """Return this fill's runs, but for those that a later reset has taken out of the baseline."""
        policy, (arm,) = read_policy(self._store, self.benchmark), self._arms
        keys = {self._trial(arm, seed).label: self._recipes[arm.name].key(seed) for seed in self._seeds}
        own = [run for run in known if run.group == self._group and run.label in keys]

        def counts(run: RunEntry) -> bool:
            return (
                run in history_of([each for each in known if each.comparison_key == run.comparison_key], policy).nights
            )

        broken, joined = [run for run in own if run.status == "broken"], [run for run in own if run.comparison_key]
        return {keys[str(run.label)]: run for run in [*broken, *filter(counts, joined)]}
