"""The two subcommands that bring their own Ray and Airflow."""

from pathlib import Path
from typing import Any

import click

from trinity_ops.cli.flags import absolute_store, option_flags, options_from, site_flag, site_from, store_flag
from trinity_ops.config.options import Options
from trinity_ops.errors import OpsError

home_flag = click.option(
    "--home",
    type=lambda text: Path(text).expanduser().absolute(),
    default=".trinity-ops",
    show_default=True,
    metavar="DIR",
    help="Holds the run folders, the store and the logs.",
)


@click.command()
@click.argument("benchmark")
@home_flag
@store_flag
@site_flag
@click.option("--ray-url", metavar="URL", help="Use this Ray cluster, with the token in $RAY_AUTH_TOKEN.")
@click.option("--dlc", is_flag=True, help="Form the cluster from the pods of a PAI DLC job. Run this in every pod.")
@option_flags()
def run(
    benchmark: str, home: Path, store: str | None, site_file: str | None, ray_url: str | None, dlc: bool, **flags: Any
) -> None:
    """Run a benchmark's DAG once, and print its scores."""
    from trinity_ops.local.dlc import Pod
    from trinity_ops.local.run_once import run_once
    from trinity_ops.local.workspace import local_site

    if dlc and ray_url:
        raise OpsError("--dlc forms a cluster of its own, so it cannot go with --ray-url.")
    pod, options = Pod.from_environment() if dlc else None, options_from(flags)
    site = local_site(site_from(site_file), home, absolute_store(store), scheduled=False)
    if pod:
        options = options.over(Options(node_num=pod.world_size))
    click.echo("\n".join(run_once(site.plan(benchmark, options), options, site, home, ray_url, pod)))


@click.command()
@home_flag
@store_flag
@site_flag
@click.option("--port", type=click.IntRange(1, 65535), help="For Airflow's UI. Default: a free one.")
@click.option("--schedule", is_flag=True, help="Run the benchmarks on their schedules too.")
@option_flags({"profile", "gpu_per_node"})
def up(home: Path, store: str | None, site_file: str | None, port: int | None, schedule: bool, **flags: Any) -> None:
    """Start Airflow's UI and Ray on this machine, until Ctrl-C."""
    from trinity_ops.local.up import airflow_and_ray
    from trinity_ops.local.workspace import local_site

    site = local_site(
        site_from(site_file), home, absolute_store(store), scheduled=schedule, options=options_from(flags)
    )
    plans, problems = [], []
    for name in site.benchmark_names():
        try:
            plans.append(site.plan(name, options_from({})))
        except OpsError as error:
            problems.append(f"bench_{name} cannot run: {error}")
    if not plans:
        raise OpsError(problems[0])
    for problem in problems:
        click.echo(problem, err=True)
    try:
        with airflow_and_ray(plans, site, home, port) as services:
            click.echo(services.welcome)
            services.run_until_stopped()
    except KeyboardInterrupt:
        click.echo("Stopped Airflow and Ray.", err=True)


COMMANDS = (run, up)
