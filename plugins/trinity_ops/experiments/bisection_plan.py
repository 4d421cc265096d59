"""Decide what to bisect: the two ends, the package, the fault, and the nights that show it."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.config.code import Code
from trinity_ops.config.code_sources import choice_for, package_name
from trinity_ops.config.names import dag_id_of
from trinity_ops.config.options import Options
from trinity_ops.config.site import Site
from trinity_ops.config.study_options import BisectOptions
from trinity_ops.experiments.symptoms import Fault
from trinity_ops.experiments.trials import choices_for
from trinity_ops.records.run_folder import RUN_ID
from trinity_ops.records.summary import Summary
from trinity_ops.store import index
from trinity_ops.store.backends import Store
from trinity_ops.store.nights import may_be_night, nightly_series
from trinity_ops.store.run_entry import UNHEALTHY, RunEntry
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.verdict.commits import onset_of

_SHORTEST_ID = 4
_OF_ONE_RUN = ("seed", "group", "label", "code")


class BisectionPlan(BaseModel):
    benchmark: str
    package: str
    good: Code
    bad: Code
    others: dict[str, Code]  # the other packages under test, held where the bad run had them
    fault: Fault
    options: dict[str, Any]
    max_runs: int | None
    good_nights: list[str]  # whose mean and spread stand for the good commits
    bad_nights: list[str]
    has_own_options: bool  # then the nights may be of another series than the trials


def plan_bisection(site: Site, store: Store, study: BisectOptions, shared: Options) -> BisectionPlan:
    benchmark = site.name_of(study.benchmark)
    known = [run for run in index.entries(store) if run.benchmark == benchmark] if store.is_marked() else []
    good, bad = _run_named(study.good, benchmark, known), _run_named(study.bad, benchmark, known)
    good_nights, bad_nights = [good] if good else [], list[RunEntry]()
    shown = _summary(store, bad or _latest_regression(benchmark, known)) if bad or not study.bad else None
    if shown:
        healthy, bad_nights = onset_of(shown, known)
        bad = bad or next((night for night in bad_nights if night.code), bad_nights[0])
        good = good or (healthy[-1] if healthy and not study.good else None)
        in_baseline = [night for night in healthy if night.run in shown.verdict.baseline]
        good_nights = [night for night in in_baseline if good and night.run < good.run] + ([good] if good else [])
    if not (good or study.good):
        raise OpsError(f"No healthy night of {benchmark} is known before the bad one. Give a run or a git ref as good.")

    held = choices_for(site, _summary(store, bad).code) if bad else None
    if night := good or bad:
        shared = shared.over(Options(**{key: value for key, value in night.options.items() if key not in _OF_ONE_RUN}))
    package = _package(site, study.code, good, bad)

    def end(run: RunEntry | None, ref: str | None) -> Code:
        if run and package not in run.code:
            raise OpsError(f"{run} recorded no commit of {package}. Give a git ref in its place.")
        choice = choice_for(_summary(store, run).code[package], site.code[package]) if run else str(ref)
        code = site.code_for(benchmark, Options(code={package: choice}))[package]
        if not code.git:
            raise OpsError(f"{package} came from the package index, which has no commits. Use an experiment instead.")
        return code

    site.plan(benchmark, shared)
    others = site.code_for(benchmark, Options(code=held))
    return BisectionPlan(
        benchmark=benchmark,
        package=package,
        good=end(good, study.good),
        bad=end(bad, study.bad),
        others={name: code for name, code in others.items() if name != package},
        fault=Fault.shown_by(shown, study.symptom),
        options=shared.given(),
        max_runs=study.max_runs,
        good_nights=[night.run for night in good_nights],
        bad_nights=[night.run for night in bad_nights],
        has_own_options=_changes_the_runs(shared, night),
    )


def _run_named(name: str | None, benchmark: str, known: Sequence[RunEntry]) -> RunEntry | None:
    """Return the run of that name, or None for a git ref. A short name that no run has is taken for a ref."""
    if not name:
        return None
    last_part = name.rstrip("/").rpartition("/")[2]
    can_be_no_ref = RUN_ID.fullmatch(last_part) or name.startswith(f"{benchmark}/")
    is_short = len(name) >= _SHORTEST_ID and any(index.is_short_for(name, run.run) for run in known)
    return index.find(known, name) if can_be_no_ref or is_short or name == index.LATEST else None


def _latest_regression(benchmark: str, known: Sequence[RunEntry]) -> RunEntry:
    nights = [run for run in known if run.purpose == "nightly"]
    if not nights:
        broken = [run for run in known if run.status == "broken" and run.dag_id == dag_id_of(benchmark)]
        nights = sorted([*nightly_series(known), *filter(may_be_night, broken)], key=lambda run: run.run)
    if not nights or nights[-1].status not in UNHEALTHY:
        found = f"The latest night of {benchmark} is {nights[-1].status}" if nights else f"{benchmark} has no nights"
        raise OpsError(f"{found}, so there is no regression to start from. Give a run or a git ref as good and as bad.")
    return nights[-1]


def _summary(store: Store, run: RunEntry) -> Summary:
    if not (summary := StoredRun(store, run.benchmark, run.run).summary()):
        raise OpsError(f"{run} is no longer in the store.")
    return summary


def _package(site: Site, asked: str | None, good: RunEntry | None, bad: RunEntry | None) -> str:
    if asked:
        if (name := package_name(asked)) not in site.code:
            raise OpsError(unknown_name("code", name, site.code or ["(none in the site file)"]))
        return name
    in_git = [name for name, source in site.code.items() if source.git or source.forks]
    all_changed = [name for name in site.code if good and bad and good.code.get(name) != bad.code.get(name)]
    changed = [name for name in all_changed if name in in_git]
    if all_changed and not changed:
        raise OpsError(
            f"Only {' and '.join(all_changed)} changed, and the package index has no commits to bisect. "
            "Compare the two versions with an experiment."
        )
    if not in_git:
        raise OpsError("The site file has no git repository under code, so there are no commits to bisect.")
    if len(candidates := changed or in_git) > 1 and (changed or not (good and bad)):
        raise OpsError(f"Say which package to bisect, as code: {' or '.join(candidates)}.")
    return candidates[0]


def _changes_the_runs(options: Options, night: RunEntry | None) -> bool:
    given = {key: value for key, value in options.given().items() if key not in _OF_ONE_RUN}
    return not night or any(night.options.get(key) != value for key, value in given.items())
