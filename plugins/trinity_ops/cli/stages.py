"""The stages that make, train and publish a run folder, and `score`. People and the operators call the same ones."""

import json
import logging
import secrets
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from trinity_ops.cli.flags import checkpoint_flags, checkpoint_options_from, option_flags, options_from, site_from
from trinity_ops.cli.invocation import invocation
from trinity_ops.cli.places import absolute_store, site_flag, store_flag
from trinity_ops.config import trinity_config
from trinity_ops.config.checkpoint_options import SHARED_OPTIONS, CheckpointPlan, plan_checkpoint
from trinity_ops.config.plan import Plan
from trinity_ops.config.run import Run, load_run
from trinity_ops.config.site import Retention, Site
from trinity_ops.errors import OpsError
from trinity_ops.files import absolute
from trinity_ops.run_folder import RunFolder, make_run_id

log = logging.getLogger(__name__)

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
    site = Site() if resolved else site_from(site_file)
    plan = Plan.model_validate_json(resolved) if resolved else site.plan(benchmark, options_from(flags))
    path = _new_run_folder(run_root, site)
    if dry_run:
        click.echo(trinity_config.render(plan, RunFolder(path), {}), nl=False)
        return
    from trinity_ops.config.configure import configure

    invocation.answer(configure(plan, path, absolute_store(store or site.store)))


@click.command()
@click.argument("run_dir", type=absolute)
def train(run_dir: Path) -> None:
    """After a crash, it goes on from the last sound checkpoint."""
    if not isinstance(run := load_run(run_dir), Run):
        raise OpsError(f"{run_dir} was made by `prepare`, and has nothing to train.")
    from trinity_ops.training.train import train

    with invocation.keeping_turn(run_dir) as turn:
        result = train(run, turn)
    invocation.answer(result.model_dump(mode="json", include={"checkpoint", "steps", "episodes", "resumed"}))


@click.command()
@click.argument("benchmarks", nargs=-1)
@checkpoint_flags
@run_root_flag
@store_flag
@site_flag
@option_flags(SHARED_OPTIONS)
@plan_flag
def prepare(run_root: str | None, store: str | None, site_file: str | None, resolved: str | None, **flags: Any) -> None:
    site = Site() if resolved else site_from(site_file)
    if resolved:
        plan = CheckpointPlan.model_validate_json(resolved)
    else:
        plan = plan_checkpoint(site, checkpoint_options_from(flags), "the flags")
    from trinity_ops.checkpoint_runs.prepare import prepare

    result = prepare(plan, _new_run_folder(run_root, site), absolute_store(store or site.store))
    if invocation.job_id:  # Ray would give up on the server's job after 15 minutes without a GPU
        from trinity_ops.training.cluster import count_gpus

        with invocation.keeping_turn() as turn:
            turn.wait(result["tp_size"], count_gpus)
    invocation.answer(result)


@click.command()
@click.argument("benchmark")
@click.argument("file", type=absolute)
@site_flag
def score(benchmark: str, file: Path, site_file: str | None) -> None:
    """Prints the rows of FILE as JSON Lines, with `correct`."""
    from trinity_ops.verifiers.score import score_file

    success = site_from(site_file).benchmark(benchmark).success
    if not success.verifier:
        raise OpsError(f"{benchmark} has no verifier: only playing it tells success. Use `trinity-ops evaluate`.")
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
    from trinity_ops.history.retention import prune
    from trinity_ops.publishing.publish import publish, store_of

    result = publish(run, opened := store_of(run, store), invocation.origin)
    invocation.answer(result)
    if keep != Retention():
        try:
            for place in prune(opened, run_dir.parent, keep, benchmark=result["benchmark"], spare=run_dir.name):
                log.info("Retention removed %s", place)
        except (OpsError, OSError) as error:
            log.warning("The run is published, but retention stopped: %s", error)
