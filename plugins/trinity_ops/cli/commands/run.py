"""The two subcommands that bring their own Ray and Airflow."""

from pathlib import Path
from typing import Any

import click

from trinity_ops.base.errors import OpsError
from trinity_ops.cli.flags import checkpoint_flags, checkpoint_options_from, option_flags, options_from, site_from
from trinity_ops.cli.places import absolute_store, home_flag, json_flag, ray_url_flag, site_flag, store_flag
from trinity_ops.config.names import CHECKPOINT_RUNS, dag_id_of
from trinity_ops.config.options import Options
from trinity_ops.config.run_plan import plan_checkpoint


@click.command()
@click.argument("benchmarks", nargs=-1, metavar="BENCHMARK...")
@checkpoint_flags
@home_flag
@store_flag
@site_flag
@ray_url_flag
@click.option("--dlc", is_flag=True, help="Form the cluster from the pods of a PAI DLC job. Run this in every pod.")
@json_flag
@option_flags()
def run(
    home: Path, store: str | None, site_file: str | None, ray_url: str | None, dlc: bool, as_json: bool, **flags: Any
) -> None:
    """With --checkpoint it trains nothing, and takes several benchmarks."""
    from trinity_ops.cli.embedded.dlc import Pod
    from trinity_ops.cli.embedded.run_once import run_once
    from trinity_ops.cli.embedded.workspace import Needs, local_site

    if dlc and ray_url:
        raise OpsError("--dlc forms a cluster of its own, so it cannot go with --ray-url.")
    pod = Pod.from_environment() if dlc else None
    site = local_site(site_from(site_file, flags), home, absolute_store(store), scheduled=False)
    if not flags["benchmarks"]:
        raise OpsError(f"Name a benchmark: {', '.join(site.benchmark_names())}.")
    if flags["checkpoint"]:
        dag, conf = CHECKPOINT_RUNS, checkpoint_options_from(flags)
        profile = plan_checkpoint(site, conf, "the flags").profile or "gpu"
        needs = Needs(profile, conf.get("node_num", 1), conf.get("gpu_per_node", 1))
        if not ray_url:  # this machine is the cluster, so it need not be started to find out
            from trinity_ops.cluster.ray_internals import count_local_gpus
            from trinity_ops.stages.configure.checkpoint import check_name

            check_name(conf["checkpoint"])
            site.profile, site.node_num = profile, pod.world_size if pod else 1
            site.gpu_per_node = max(1, count_local_gpus()) if profile == "gpu" else 1
    else:
        dag, *more = flags["benchmarks"]
        given = {name: flags[name] for name in Options.model_fields}
        if more or flags["steps"] or flags["base_model"]:
            raise OpsError("Several benchmarks, --steps and --base-model are for scoring a --checkpoint.")
        options = options_from(given).over(Options(node_num=pod.world_size if pod else None))
        conf, needs = options.given(), Needs.of(site.plan(dag, options))
        site.code_for(site.name_of(dag), options)
    run_once(dag, conf, needs, site, home, ray_url, pod).show_and_exit(as_json)


@click.command()
@home_flag
@store_flag
@site_flag
@click.option("--port", type=click.IntRange(1, 65535), help="For Airflow's UI. Default: a free one.")
@click.option("--schedule", is_flag=True, help="Run the benchmarks on their schedules too.")
@option_flags({"profile", "gpu_per_node"})
def up(home: Path, store: str | None, site_file: str | None, port: int | None, schedule: bool, **flags: Any) -> None:
    from trinity_ops.cli.embedded.up import airflow_and_ray
    from trinity_ops.cli.embedded.workspace import local_site

    site = local_site(
        site_from(site_file), home, absolute_store(store), scheduled=schedule, options=options_from(flags)
    )
    plans, problems = [], []
    for name in site.benchmark_names():
        try:
            plans.append(site.plan(name, options_from({})))
        except OpsError as error:
            problems.append(f"{dag_id_of(name)} cannot run: {error}")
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
