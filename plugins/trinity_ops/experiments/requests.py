"""From the conf of the `experiment` or `bisect` DAG to a study. The commands check theirs in the same way."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trinity_ops.config.options import Options
from trinity_ops.config.site import Site
from trinity_ops.config.study_options import ExperimentOptions, split_study_options
from trinity_ops.experiments.arms import Arm, arms_of
from trinity_ops.experiments.baseline_fill import BaselineFill, check_fill
from trinity_ops.experiments.bisection_plan import BisectionPlan
from trinity_ops.experiments.experiment import Experiment
from trinity_ops.experiments.survey import Survey, SurveyRequest
from trinity_ops.store.backends import Store


def checked_arms(site: Site, study: ExperimentOptions, shared: Options) -> list[Arm]:
    arms = arms_of(site, study, shared)
    check_fill(study, arms)
    return arms


def survey_for_arms(site: Site, arms: Sequence[Arm]) -> SurveyRequest:
    versions = {(name, code.git, code.ref): (name, code) for arm in arms for name, code in arm.code.items()}
    modules = sorted({module for arm in arms for module in arm.plan.modules()})
    return SurveyRequest(run_root=Path(site.require("run_root")), modules=modules, code=list(versions.values()))


def survey_for_bisection(site: Site, plan: BisectionPlan) -> SurveyRequest:
    return SurveyRequest(
        run_root=Path(site.require("run_root")),
        modules=site.plan(plan.benchmark, Options(**plan.options)).modules(),
        code=list(plan.others.items()),
        between=(plan.package, plan.good, plan.bad),
    )


def experiment_of(site: Site, store: Store, conf: dict[str, Any], survey: Survey) -> Experiment:
    study, shared = split_study_options(ExperimentOptions, conf, "the run's conf")
    return (BaselineFill if study.fill_baseline else Experiment)(site, store, study, shared, survey)
