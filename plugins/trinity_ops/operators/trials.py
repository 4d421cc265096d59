"""Run a study's trials. Each is a DAG run of its own, with the stages, retries and pages of any other run."""

from itertools import count
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowRuntimeError

from trinity_ops.airflow_internals import count_active_runs, trigger_dag_run
from trinity_ops.base.errors import OpsError
from trinity_ops.config.documents import parse
from trinity_ops.config.options import Options
from trinity_ops.config.run_plan import RunPlan, plan_run
from trinity_ops.config.site import Site, load_site
from trinity_ops.hooks.store import airflow_store
from trinity_ops.operators.base import purpose_of, reporting_cause
from trinity_ops.operators.configure import TrinityConfigOperator
from trinity_ops.triggers.dag_runs import AnyDagRunEndedTrigger

if TYPE_CHECKING:
    from trinity_ops.experiments.trials import Attempts, Study, Trial
    from trinity_ops.store.backends import Store
    from trinity_ops.store.run_entry import RunEntry

_STARTED = "trials"  # the key in a task's state store


class TrialConfigOperator(TrinityConfigOperator):
    """Make the run folder of the trial that the DAG run's conf describes."""

    def plan(self, context: Context, site: Site) -> RunPlan:
        conf = context["dag_run"].conf or {}
        if not (self.benchmark and conf.get("trial")):
            raise OpsError("Experiments and bisections start this DAG. Trigger `experiment` or `bisect` instead.")
        options = parse(Options, conf.get("options", {}), "the trial's options")
        plan = plan_run(site, self.benchmark, options, purpose_of(context))
        plan.trial = str(conf["trial"])
        return plan


class RunsTrials(BaseOperator):
    """Starts the trials that a study wants, and defers until one ends, for as long as it wants more.

    The study is made anew from the store each time, so a retry, a clear or a second DAG run goes on where this stopped.
    """

    ui_color = "#fef3c7"

    def study(self, context: Context, site: Site, store: "Store", known: list["RunEntry"]) -> "Study":
        raise NotImplementedError

    def report(
        self, context: Context, study: Any, store: "Store", known: list["RunEntry"], attempts: "Attempts"
    ) -> Any:
        """Tell how the study stands. If no trial is running, it has ended, and the task returns this."""

    def execute(self, context: Context, event: dict[str, Any] | None = None) -> Any:
        from trinity_ops.experiments.trials import Attempts  # not while parsing the DAG
        from trinity_ops.store import index

        with reporting_cause(context):
            started = self._started(context)
            # Before the store is read, so that it has the verdict of each run that counts as ended.
            running = {key for key, (dag_id, run_id) in started.items() if count_active_runs(dag_id, [run_id])}
            site = load_site()
            store = airflow_store(site.require("store"), site.aws_conn_id)
            everything = index.entries(store)
            study = self.study(context, site, store, everything)
            known = [run for run in everything if run.benchmark == study.benchmark]
            for trial in study.wanted(known, Attempts(started, running))[: max(0, study.runs_at_once - len(running))]:
                started[trial.key] = [trial.dag_id, self._start(context, trial)]
                running.add(trial.key)
                context["task_state_store"].set(_STARTED, {"max_tries": context["ti"].max_tries, "runs": started})  # type: ignore[dict-item]
            result = self.report(context, study, store, known, Attempts(started, running))
        if running:
            dag_ids, run_ids = zip(*(started[key] for key in running), strict=True)
            self.defer(trigger=AnyDagRunEndedTrigger(dag_ids[0], list(run_ids)), method_name="execute")
        return result

    def _started(self, context: Context) -> dict[str, list[str]]:
        """Return each started trial's DAG and DAG run. A clear, which raises `max_tries`, repeats those that broke."""
        kept: Any = context["task_state_store"].get(_STARTED)
        return dict(kept["runs"]) if kept and kept["max_tries"] == context["ti"].max_tries else {}

    def _start(self, context: Context, trial: "Trial") -> str:
        """Return the trial's DAG run. If another study, or an earlier try, has one going, that one serves."""
        task: Any = context["ti"]
        try:
            is_paused = task.get_dag(trial.dag_id).is_paused
        except AirflowRuntimeError:
            raise OpsError(f"Airflow has no DAG {trial.dag_id}. Add its file from the package's DAGs.") from None
        if is_paused:
            raise OpsError(f"The DAG {trial.dag_id} is paused, so its runs would never start. Switch it on.")
        for attempt in count(1):
            run_id = f"trial__{trial.key}__{attempt}"
            if not task.get_dr_count(trial.dag_id, run_ids=[run_id]):
                trigger_dag_run(trial.dag_id, run_id, trial.conf, note=trial.label)
            elif not count_active_runs(trial.dag_id, [run_id]):
                continue
            self.log.info("Running %s as %s in the DAG %s", trial.label, run_id, trial.dag_id)
            break
        return run_id
