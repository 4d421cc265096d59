"""Run a doubtful night again with other seeds, one at a time, until the doubt is settled."""

from collections.abc import Sequence

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.config.options import Options
from trinity_ops.config.site import Site
from trinity_ops.experiments.trials import Attempts, Recipe, Trial, choices_for, seed_for
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.nights import rerun_recipe, reruns_of
from trinity_ops.store.run_entry import RunEntry, entry_of
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.verdict.judging import is_doubtful


class Reruns:
    runs_at_once = 1

    def __init__(self, site: Site, stored: StoredRun) -> None:
        if not (summary := stored.summary()):
            raise OpsError(f"Nothing is in {stored.locate()}. Do Airflow and Ray see one store?")
        self.benchmark, self._most = stored.benchmark, site.reruns
        self._night, self._policy = entry_of(summary), read_policy(stored.store, stored.benchmark)
        options = Options(**self._night.options | {"code": choices_for(site, summary.code)})
        self._recipe = Recipe(self.benchmark, options, rerun_recipe(self._night))

    def wanted(self, known: Sequence[RunEntry], attempts: Attempts) -> list[Trial]:
        scores = list(reruns_of(self._night, known).values())
        tonight = msgspec.structs.replace(self._night, rerun_scores=scores)
        earlier = [run for run in known if run.run < tonight.run and run.comparison_key]
        if attempts.running or not is_doubtful(tonight, earlier, self._policy, self._most):
            return []
        seed = seed_for(tonight.run, len(scores))
        if self._recipe.key(seed) in attempts.started:  # it broke, and the night must get its verdict all the same
            return []
        return [self._recipe.trial(seed, "experiment", rerun_recipe(tonight), f"rerun of {tonight.run}")]
