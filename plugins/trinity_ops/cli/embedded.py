"""The two subcommands that bring their own Ray and Airflow."""

from pathlib import Path
from typing import Any

import click

from trinity_ops.cli.flags import absolute_store, option_flags, options_from, plan_from, site_flag, store_flag
from trinity_ops.config.benchmark import benchmark_names
from trinity_ops.config.site import load_site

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
@option_flags()
def run(benchmark: str, home: Path, store: str | None, site_file: str | None, **flags: Any) -> None:
    """Run a benchmark's DAG once on this machine, and print its scores."""
    from trinity_ops.local.run_once import run_once
    from trinity_ops.local.workspace import local_site

    options = options_from(flags)
    site = local_site(load_site(site_file), home, absolute_store(store), scheduled=False)
    click.echo("\n".join(run_once(plan_from(benchmark, site, options), options, site, home)))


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
        load_site(site_file), home, absolute_store(store), scheduled=schedule, options=options_from(flags)
    )
    plans = [plan_from(name, site, options_from({})) for name in benchmark_names()]
    try:
        with airflow_and_ray(plans, site, home, port) as services:
            click.echo(services.welcome)
            services.run_until_stopped()
    except KeyboardInterrupt:
        click.echo("Stopped Airflow and Ray.", err=True)


COMMANDS = (run, up)
