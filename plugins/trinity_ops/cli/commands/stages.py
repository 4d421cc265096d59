"""The stages that make, train and publish a run folder, and `score`. People and the operators call the same ones."""

import json
import secrets
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute
from trinity_ops.cli.flags import (
    checkpoint_flags,
    checkpoint_options_from,
    option_flags,
    options_from,
    site_from,
    use_code_of,
)
from trinity_ops.cli.invocation import invocation
from trinity_ops.cli.places import absolute_store, site_flag, store_flag
from trinity_ops.config.checkpoint_options import SHARED_OPTIONS
from trinity_ops.config.run_plan import RunPlan, plan_checkpoint, plan_run
from trinity_ops.config.server_settings import IDLE_SERVER_HOURS, evaluation_hours
from trinity_ops.config.site import Retention, Site
from trinity_ops.records.run import Run
from trinity_ops.records.run_folder import RunFolder, make_run_id
from trinity_ops.store.run_record import load_run
from trinity_ops.trinity_adapter import config_file

run_root_flag = click.option(
    "--run-root", metavar="DIR", help="Where to make the run folder. Default: the site file's, or ./runs."
)
plan_flag = click.option("--plan", "resolved", hidden=True)  # an operator resolves the plan itself


def _new_run_folder(run_root: str | None, site: Site) -> Path:
    if invocation.folder:
        return invocation.folder.path.absolute()
    return absolute(run_root or site.run_root or "runs") / make_run_id(datetime.now(UTC), secrets.token_hex())


@click.command()
@click.argument("benchmark")
@click.option("--dry-run", is_flag=True, help="Only print Trinity's config. Needs no cluster, model or data.")
@run_root_flag
@store_flag
@site_flag
@option_flags()
@plan_flag
def configure(
    benchmark: str,
    dry_run: bool,
    run_root: str | None,
    store: str | None,
    site_file: str | None,
    resolved: str | None,
    **flags: Any,
) -> None:
    site = Site() if resolved else site_from(site_file, flags)
    plan = RunPlan.model_validate_json(resolved) if resolved else plan_run(site, benchmark, options_from(flags))
    path = _new_run_folder(run_root, site)
    if dry_run and plan.training:
        click.echo(config_file.render(plan.training, RunFolder(path), {}), nl=False)
        return
    invocation.answer(_configure(plan, path, store or site.store))


def _configure(plan: RunPlan, path: Path, store: str | None) -> dict[str, Any]:
    """Return what Airflow itself must know to submit the later jobs. They read all else from the run's record."""
    from trinity_ops.stages.configure.code import prepare_code

    RunFolder(path).record.unlink(missing_ok=True)  # if this fails, no stage may go on with an earlier try's code
    invocation.report_live(Run(path=path, id=path.name, plan=plan, store=absolute_store(store)))
    prepare_code(plan, RunFolder(path), when_pinned=lambda: invocation.answer_so_far({"code": plan.tags()["code"]}))
    from trinity_ops.stages.configure.configure import configure

    run = configure(plan, path, absolute_store(store))
    answer: dict[str, Any] = {"run_dir": str(path), "tp_size": run.require_server().tp_size}
    hours = evaluation_hours(plan, len(run.weights))
    answer["evaluation_time_limit"] = hours * 3600
    answer["serving_time_limit"] = (hours + IDLE_SERVER_HOURS) * 3600
    if plan.code:
        answer["code"] = plan.tags()["code"] if invocation.job_id else plan.pinned_code()
    return answer | ({"training_time_limit": plan.training.time_limit_hours * 3600} if plan.training else {})


@click.command()
@click.argument("run_dir", type=absolute)
def train(run_dir: Path) -> None:
    """After a crash, it goes on from the last sound checkpoint."""
    run = load_run(run_dir)
    run.require_training()
    use_code_of(run_dir)
    from trinity_ops.stages.train.train import train

    with invocation.holding_lease(run_dir) as lease:
        lease.purpose = run.plan.purpose
        result = train(run, lease)
    counts = result.model_dump(include={"steps", "episodes", "resumed"})
    invocation.answer({"checkpoint": str(run_dir / result.checkpoint), **counts})


@click.command()
@click.argument("benchmarks", nargs=-1)
@checkpoint_flags
@run_root_flag
@store_flag
@site_flag
@option_flags(SHARED_OPTIONS)
@plan_flag
def prepare(run_root: str | None, store: str | None, site_file: str | None, resolved: str | None, **flags: Any) -> None:
    site = Site() if resolved else site_from(site_file, flags)
    if resolved:
        plan = RunPlan.model_validate_json(resolved)
    else:
        plan = plan_checkpoint(site, checkpoint_options_from(flags), "the flags")
    invocation.answer(_configure(plan, _new_run_folder(run_root, site), store or site.store))


@click.command()
@click.argument("benchmark")
@click.argument("file", type=absolute)
@site_flag
def score(benchmark: str, file: Path, site_file: str | None) -> None:
    """Prints the rows of FILE as JSON Lines, with `correct`."""
    from trinity_ops.verifiers.score import score_file

    success = site_from(site_file).benchmark(benchmark).success
    if not success.verifier:
        raise OpsError(
            f"{benchmark} has no verifier: only running its workflow tells success. Use `trinity-ops evaluate`."
        )
    counts: Counter[str] = Counter()
    for row in score_file(file, success.verifier, success.format):
        print(json.dumps(row, default=str))
        counts.update(["rows", *(name for name in ("correct", "well_formed", "timed_out") if row[name])])
    summary = "{correct} of {rows} correct; {well_formed} kept to the format; the verifier was stopped on {timed_out}"
    click.echo(summary.format_map(counts), err=True)


@click.command()
@click.argument("run_dir", type=absolute)
@store_flag
@click.option("--retention", hidden=True, default="{}")  # the site file's, from the operator
def publish(run_dir: Path, store: str | None, retention: str) -> None:
    run, keep = load_run(run_dir), Retention.model_validate_json(retention)
    if not run.training:  # then it is here that the run's packages are listed
        use_code_of(run_dir)
    from trinity_ops.stages.publish.publish import apply_retention, publish, store_of

    opened = store_of(run, store)
    invocation.answer(publish(run, opened, invocation.origin, keep))
    apply_retention(run, opened, keep)
