"""`trinity-ops serve` and `evaluate`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute
from trinity_ops.cli.flags import option_flags, options_from, site_from, use_code_of
from trinity_ops.cli.invocation import invocation, log
from trinity_ops.cli.places import site_flag
from trinity_ops.config.checkpoint_options import EVALUATION_OPTIONS
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.config.plan import Plan
from trinity_ops.config.run_plan import plan_evaluation
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.stages.serve.endpoints import Address
from trinity_ops.store.run_record import load_run

# At once on one replica. vLLM batches at least 256 requests on a GPU, and any other endpoint's room is unknown.
EPISODES, EPISODES_ON_A_GPU = 64, 256


@click.command()
@click.argument("model")
@option_flags({"profile"})
@click.option("--dtype", metavar="TYPE", help="Default: vLLM's choice, or float32 on cpu.")
@click.option("--max-model-len", type=click.IntRange(min=2), help="The longest prompt plus reply, in tokens.")
@click.option("--tp-size", "--tp_size", type=click.IntRange(min=1), help="GPUs to spread the model over. Default: 1.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: a free one.")
@click.option("--vllm-argument", "vllm_arguments", multiple=True, metavar="FLAG", help="For vllm serve. Repeatable.")
@click.option("--start-on-base", is_flag=True, hidden=True)  # the operator passes these four
@click.option("--idle-limit", hidden=True, type=float)
@click.option("--node-selector", hidden=True, default="{}")
@click.option("--lease", hidden=True, type=absolute)  # stands for the run folder of a server that has none
def serve(
    model: str,
    profile: str | None,
    start_on_base: bool,
    idle_limit: float | None,
    node_selector: str,
    lease: Path | None,
    **given: Any,
) -> None:
    """MODEL is a model, or a run folder, whose settings are then the defaults. Prints the address and the name."""
    run = load_run(absolute(model)) if RunFolder(absolute(model)).record.is_file() else None
    lease = invocation.folder.path if invocation.folder else run.path if run else lease
    use_code_of(lease)
    from trinity_ops.stages.serve.serve import run_arguments, serving

    given["profile"] = options_from({"profile": profile}).profile
    settings = run_arguments(run, start_on_base) if run else {"model": model}
    settings |= {name: value for name, value in given.items() if value}
    logs = invocation.folder.logs if invocation.folder else None
    try:
        if invocation.job_id:
            from trinity_ops.stages.serve.on_cluster import serve_on_cluster

            with invocation.holding_lease(lease) as held:
                serve_on_cluster(
                    settings, run, held, json.loads(node_selector), logs, idle_limit, _answer_with_replicas
                )
        else:
            with serving(log_file=logs and logs / "vllm.log", **settings) as server:
                invocation.answer({"base_url": server.base_url, "model": server.name})
                for death in server.restart_whenever_it_dies():
                    log.warning("%s. Starting it again", death)
    except KeyboardInterrupt:
        click.echo("Stopped the server.", err=True)


def _answer_with_replicas(addresses: list[Address]) -> None:
    replicas = [address._asdict() for address in addresses]
    invocation.answer(replicas[0] | {"replicas": replicas})


@click.command()
@click.argument("benchmark")
@click.option("--base-url", required=True, metavar="URL", help="An OpenAI-compatible endpoint, with its /v1.")
@click.option("--model", required=True, metavar="NAME", help="The name that the endpoint serves the model under.")
@click.option("--out", type=absolute, metavar="DIR", help="For the episodes and scores. A run folder has its own.")
@click.option("--weights", multiple=True, metavar="LABEL=MODEL", help="Swap these in and score them. Repeatable.")
@click.option("--run-weights", is_flag=True, help="Score the base and the trained weights of a run folder.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1000),
    help="Episodes at once on each replica. Default: 256 on GPUs that `serve` holds, and otherwise 64.",
)
@click.option("--speed/--no-speed", default=None, help="Time the server too. Default: if `serve` started it.")
@site_flag
@option_flags(EVALUATION_OPTIONS)
@click.option("--plan", "resolved", hidden=True)  # the operator resolves a benchmark's name itself
@click.option("--replicas", hidden=True, default="[]")  # all of a server that the operator started
def evaluate(
    benchmark: str,
    base_url: str,
    model: str,
    out: Path | None,
    weights: tuple[str, ...],
    run_weights: bool,
    concurrency: int | None,
    speed: bool | None,
    site_file: str | None,
    resolved: str | None,
    replicas: str,
    **flags: Any,
) -> None:
    """BENCHMARK is a name, or a run folder. If it is interrupted, the same command goes on where it stopped."""
    site, options, folders = site_from(site_file), options_from(flags), _labelled_models(weights)
    use_code_of(absolute(benchmark))
    from trinity_ops.reports.run_text import describe_scores
    from trinity_ops.stages.evaluate.suite import Target
    from trinity_ops.stages.evaluate.suites import evaluate_benchmark, evaluate_run
    from trinity_ops.stages.publish.early_upload import uploading_weights
    from trinity_ops.stages.serve import restarts

    first, *more = [Address(**each) for each in json.loads(replicas)] or [Address(base_url.rstrip("/"), model)]

    def target_for(profile: str | None) -> Target:
        is_own_gpu = profile != "cpu" and restarts.is_ours_anywhere(first)
        return Target(first, concurrency or (EPISODES_ON_A_GPU if is_own_gpu else EPISODES), more_replicas=more)

    by_benchmark = False
    if "/" in benchmark or RunFolder(Path(benchmark)).record.exists():
        run = load_run(absolute(benchmark))
        if options.given():
            raise OpsError(f"A run folder fixes its own settings, so {', '.join(options.given())} cannot be given.")
        by_benchmark = not run.training
        if not folders and (run_weights or not run.training):
            folders = run.weight_folders()
        # A run's own job, and not a person's look at its folder, comes just before `publish`.
        with uploading_weights(run) if invocation.job_id and run_weights and not out else nullcontext():
            scores = evaluate_run(run, target_for(run.plan.profile), folders, out, speed)
    elif run_weights:
        raise OpsError(f"--run-weights needs a run folder, and {benchmark} is a benchmark's name.")
    elif out is None:
        raise OpsError("Give --out, the folder for the episodes and scores.")
    else:
        either: TypeAdapter[ExternalBenchmark | Plan] = TypeAdapter(ExternalBenchmark | Plan)
        plan = either.validate_json(resolved) if resolved else plan_evaluation(site, benchmark, options)
        profile = plan.profile if isinstance(plan, Plan) else options.profile or site.profile or "gpu"
        scores = evaluate_benchmark(plan, profile, target_for(profile), folders, out, speed)

    results = {name: each.model_dump(mode="json", exclude={"sampling"}) for name, each in scores.items()}
    invocation.answer(results if by_benchmark else next(iter(results.values())), "\n".join(describe_scores(scores)))


def _labelled_models(pairs: tuple[str, ...]) -> dict[str, Path]:
    folders = {}
    for pair in pairs:
        label, _, model = pair.partition("=")
        if not (label.isidentifier() and model) or label in folders:  # the label becomes a file's name
            raise OpsError(f"--weights takes LABEL=MODEL, with a new one-word label each time, not {pair!r}.")
        folders[label] = models.fetch_model(model)
    return folders
