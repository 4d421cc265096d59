"""The tasks of the `experiment` and `bisect` DAGs, and the one that reruns a doubtful night."""

from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from trinity_ops.base.errors import OpsError
from trinity_ops.config.names import OUTCOME, PLAN_TASK, STUDY, TEXT
from trinity_ops.config.site import Site, load_site
from trinity_ops.config.study_options import BisectOptions, ExperimentOptions, split_study_options
from trinity_ops.hooks.store import airflow_store
from trinity_ops.operators.base import RayJobOperator, flags, origin_of, run_id_of
from trinity_ops.operators.links import ReportLink, page_url
from trinity_ops.operators.trials import RunsTrials

if TYPE_CHECKING:
    from trinity_ops.experiments.survey import Survey, SurveyRequest
    from trinity_ops.experiments.trials import Attempts, Study
    from trinity_ops.store.backends import Store
    from trinity_ops.store.run_entry import RunEntry

_BISECTION = "bisection"  # the XCom that fixes the two ends, whatever nights are published later


def _conf(context: Context) -> dict[str, Any]:
    return dict(context["dag_run"].conf or {})


class _Surveys(RayJobOperator):
    stage = "survey"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(multiple_outputs=False, **kwargs)

    def request(self, context: Context, site: Site) -> "SurveyRequest":
        raise NotImplementedError

    def arguments(self, context: Context) -> list[str]:
        site = load_site()
        return flags(request=self.request(context, site).model_dump_json(), store=site.require("store"))


class PlanExperimentOperator(_Surveys):
    """Check every arm, and resolve each ref once for all seeds."""

    def request(self, context: Context, site: Site) -> "SurveyRequest":
        from trinity_ops.experiments.requests import checked_arms, survey_for_arms  # not while parsing the DAG

        options = split_study_options(ExperimentOptions, _conf(context), "the run's conf")
        return survey_for_arms(site, checked_arms(site, *options))


class PlanBisectionOperator(_Surveys):
    """Choose the two ends, and list the commits between them."""

    def request(self, context: Context, site: Site) -> "SurveyRequest":
        from trinity_ops.experiments.bisection_plan import plan_bisection
        from trinity_ops.experiments.requests import survey_for_bisection

        options = split_study_options(BisectOptions, _conf(context), "the run's conf")
        plan = plan_bisection(site, airflow_store(site.require("store"), site.aws_conn_id), *options)
        context["ti"].xcom_push(key=_BISECTION, value=plan.model_dump(mode="json"))
        return survey_for_bisection(site, plan)


class _RunsStudy(RunsTrials):
    """Keeps the study's page up to date, and fails if the study does not pass."""

    operator_extra_links = (ReportLink(),)
    report_url = ""

    def _survey(self, context: Context) -> "Survey":
        from trinity_ops.experiments.survey import Survey

        return Survey.model_validate(context["ti"].xcom_pull(task_ids=PLAN_TASK))

    def report(
        self, context: Context, study: Any, store: "Store", known: list["RunEntry"], attempts: "Attempts"
    ) -> Any:
        from trinity_ops.experiments.publishing import publish_result
        from trinity_ops.experiments.results import key_of
        from trinity_ops.experiments.wording import describe_study
        from trinity_ops.records.summary import Origin

        result = study.result(known, attempts, Origin(**origin_of(context)))
        publish_result(store, result)
        context["ti"].xcom_push(key=STUDY, value=f"{result.benchmark}/{result.id}")
        self.report_url = page_url(f"studies/{result.benchmark}/{result.id}")
        report = store.locate(key_of(result.benchmark, result.id, ".html"))
        lines = [*describe_study(result), "", f"Report: {report}"]
        for line in filter(None, lines[:1] if attempts.running else lines):
            self.log.info("%s", line)
        if attempts.running:
            return None
        context["ti"].xcom_push(key=TEXT, value=lines)
        context["ti"].xcom_push(key=OUTCOME, value=result.model_dump(mode="json") | {"report": report})
        if not result.passed:
            raise OpsError(lines[0])
        return {"id": result.id, "status": result.status, "headline": result.headline, "report": report}


class ExperimentOperator(_RunsStudy):
    """Run the arms' missing trials. It fails if an arm is worse than the reference, or a run broke."""

    def study(self, context: Context, site: Site, store: "Store", known: list["RunEntry"]) -> "Study":
        from trinity_ops.experiments.requests import experiment_of

        return experiment_of(site, store, _conf(context), self._survey(context))


class BisectionOperator(_RunsStudy):
    """Run one trial after another. It fails if it ends without knowing whether the code is the cause."""

    def study(self, context: Context, site: Site, store: "Store", known: list["RunEntry"]) -> "Study":
        from trinity_ops.experiments.bisection import Bisection
        from trinity_ops.experiments.bisection_plan import BisectionPlan

        plan = BisectionPlan.model_validate(context["ti"].xcom_pull(task_ids=PLAN_TASK, key=_BISECTION))
        return Bisection(site, store, plan, self._survey(context), known)


class RerunOperator(RunsTrials):
    """Run a published night again with other seeds, while its verdict is in doubt. Publish it again afterwards."""

    def __init__(self, *, benchmark: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.benchmark = benchmark

    def study(self, context: Context, site: Site, store: "Store", known: list["RunEntry"]) -> "Study":
        from trinity_ops.experiments.reruns import Reruns
        from trinity_ops.store.stored_run import StoredRun

        return Reruns(site, StoredRun(store, self.benchmark, run_id_of(context, self.benchmark)))
