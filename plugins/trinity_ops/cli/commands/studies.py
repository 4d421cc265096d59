"""`trinity-ops experiment` and `bisect`, and the job with which their DAGs begin."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trinity_ops.base.errors import OpsError, printable
from trinity_ops.base.files import absolute, write_atomically
from trinity_ops.cli.code_flag import absolute_choice, allow_choices, repository_in
from trinity_ops.cli.flags import PATH_OPTIONS, option_flags, options_from, override_value, site_from
from trinity_ops.cli.invocation import invocation
from trinity_ops.cli.places import (
    absolute_if_local,
    absolute_store,
    home_flag,
    json_flag,
    ray_url_flag,
    site_flag,
    store_flag,
)
from trinity_ops.config.code_sources import INSTALLED, CodeSource, package_name
from trinity_ops.config.documents import Form
from trinity_ops.config.names import BISECT_DAG, EXPERIMENT_DAG
from trinity_ops.config.options import Options
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site
from trinity_ops.config.study_options import BisectOptions, ExperimentOptions, split_study_options
from trinity_ops.store.backends import open_store

if TYPE_CHECKING:
    from trinity_ops.experiments.arms import Arm


def _study_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    text = "Also write the result there, as Markdown for a pull request."
    markdown_flag = click.option("--markdown", type=absolute, metavar="FILE", help=text)
    for flag in (json_flag, ray_url_flag, site_flag, store_flag, home_flag, markdown_flag):
        command = flag(command)
    return command


def _flag(model: type[Form], name: str, metavar: str) -> Callable[..., Any]:
    text = str(model.model_fields[name].description).replace("`", "")
    return click.option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)


@click.command()
@click.argument("benchmark")
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B",
    help="Values of an option, of overrides.<key> or of code.<name>. The first makes the reference. Repeatable.",
)
@_flag(ExperimentOptions, "seeds", "N")
@_flag(ExperimentOptions, "fill_baseline", "N")
@_flag(ExperimentOptions, "runs_at_once", "N")
@click.option("--dry-run", is_flag=True, help="Only check every arm, and list the runs. Needs no cluster.")
@_study_flags
@option_flags()
def experiment(
    vary: tuple[str, ...], dry_run: bool, home: Path, store: str | None, site_file: str | None, **flags: Any
) -> None:
    """It exits with 1 if an arm is worse or a run broke. Run it again to do only what is missing."""
    from trinity_ops.cli.embedded.workspace import local_site
    from trinity_ops.experiments.arms import seeds_of
    from trinity_ops.experiments.requests import checked_arms

    site, varied = site_from(site_file, flags), _varied(vary)
    for key, values in varied.items():
        if key.startswith("code."):
            allow_choices(site, [(package_name(key.removeprefix("code.")), str(value)) for value in values])
    site = local_site(site, home, absolute_store(store), scheduled=False)
    conf = _conf(ExperimentOptions, flags) | {"vary": varied or None}
    study, shared = split_study_options(ExperimentOptions, conf, "the flags")
    arms = checked_arms(site, study, shared)
    if dry_run:
        _list_runs(arms, seeds_of(study, shared), flags["as_json"])
    else:
        _run(EXPERIMENT_DAG, conf, [arm.plan for arm in arms], site, home, flags)


@click.command()
@click.argument("benchmark")
@_flag(BisectOptions, "good", "RUN|REF")
@_flag(BisectOptions, "bad", "RUN|REF")
@click.option(
    "--code", metavar="NAME", help="The package to bisect, or NAME=REPOSITORY. Default: the one that changed."
)
@_flag(BisectOptions, "symptom", "score|speed|check|crash")
@_flag(BisectOptions, "max_runs", "N")
@_study_flags
@option_flags(Options.model_fields.keys() - {"code"})
def bisect(home: Path, store: str | None, site_file: str | None, **flags: Any) -> None:
    """Run it again to go on where it stopped."""
    from trinity_ops.cli.embedded.workspace import local_site
    from trinity_ops.experiments.bisection_plan import plan_bisection

    site = site_from(site_file)
    name, _, repository = (flags["code"] or "").partition("=")
    if repository:
        source = site.code.get(package_name(name), CodeSource(ref=INSTALLED))
        site.code = site.code | {package_name(name): source.model_copy(update={"git": repository_in(repository)})}
    site = local_site(site, home, absolute_store(store), scheduled=False)
    conf = _conf(BisectOptions, flags | {"code": name or None})
    plan = plan_bisection(
        site, open_store(site.require("store")), *split_study_options(BisectOptions, conf, "the flags")
    )
    _run(BISECT_DAG, conf, [site.plan(plan.benchmark, Options(**plan.options))], site, home, flags)


@click.command(hidden=True)
@click.option("--request", required=True)
@click.option("--store", required=True)
def survey(request: str, store: str) -> None:
    from trinity_ops.cluster import nodes
    from trinity_ops.experiments.survey import SurveyRequest, survey_code

    open_store(store).check()
    found = survey_code(asked := SurveyRequest.model_validate_json(request))
    if not asked.between:  # a bisection makes one run at a time
        with nodes.connected(f"survey-{invocation.job_id}"):
            found.gpus, found.autoscales = nodes.gpus_on(nodes.alive_nodes()), nodes.autoscales()
    invocation.answer(found.model_dump(mode="json"))


def _conf(model: type[Form], flags: dict[str, Any]) -> dict[str, Any]:
    own = {name: flags[name] for name in model.model_fields if flags.get(name) is not None}
    shared = {name: flags[name] for name in Options.model_fields if name in flags and name not in model.model_fields}
    return own | options_from(shared).given()


def _varied(flags: Sequence[str]) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for text in flags:
        key, equals, listed = (part.strip() for part in text.partition("="))
        if not equals or key in varied:
            raise OpsError(f"--vary takes KEY=A,B, with a new key each time, not {text!r:.80}.")
        if isinstance(as_json := override_value(listed), list):  # for values that hold commas
            values = as_json
        else:
            values = [each.strip() for each in listed.split(",")]
            values = list(map(override_value, values)) if key.startswith("overrides.") else values
        if key.startswith("code."):
            values = [absolute_choice(str(each)) for each in values]
        elif key.replace("-", "_") in PATH_OPTIONS:
            values = [absolute_if_local(str(each)) if each else each for each in values]
        varied[key] = values
    return varied


def _list_runs(arms: Sequence["Arm"], seeds: Sequence[int], as_json: bool) -> None:
    runs = [
        {"arm": arm.name, "seed": seed, "options": arm.options.given() | {"seed": seed}, "gpus": arm.plan.cluster.gpus}
        for seed in seeds
        for arm in arms
    ]
    if as_json:
        click.echo(json.dumps({"benchmark": arms[0].plan.benchmark, "reference": arms[0].name, "runs": runs}, indent=2))
        return
    click.echo("runs:")
    for run in runs:
        click.echo(printable(f"  {run['arm']}, seed {run['seed']}, on {run['gpus']} GPU(s)"))


def _run(
    dag_id: str, conf: dict[str, Any], plans: Sequence[Plan], site: Site, home: Path, flags: dict[str, Any]
) -> None:
    from trinity_ops.cli.embedded.run_study import run_study
    from trinity_ops.cli.embedded.workspace import Needs
    from trinity_ops.experiments.results import parse_result
    from trinity_ops.experiments.wording import as_markdown

    if markdown := flags["markdown"]:  # now, so that a wrong path does not show only after hours
        write_atomically(markdown, f"The {dag_id} of {plans[0].benchmark} did not finish.\n")
    conf |= {"benchmark": plans[0].benchmark}
    outcome = run_study(dag_id, conf, [Needs.of(plan) for plan in plans], site, home, flags["ray_url"])
    if markdown and outcome.verdict:
        write_atomically(markdown, as_markdown(parse_result(json.dumps(outcome.verdict))))
    outcome.show_and_exit(flags["as_json"])
