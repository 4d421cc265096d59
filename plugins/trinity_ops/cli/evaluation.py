"""`trinity-ops serve` and `evaluate`."""

import tempfile
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter

from trinity_ops import models
from trinity_ops.cli.flags import option_flags, options_from, site_from
from trinity_ops.cli.invocation import invocation
from trinity_ops.cli.places import site_flag
from trinity_ops.config.outside import OutsideBenchmark
from trinity_ops.config.plan import Plan
from trinity_ops.config.run import CheckpointRun, load_run
from trinity_ops.errors import OpsError
from trinity_ops.files import absolute
from trinity_ops.jobs.turns import Turn
from trinity_ops.run_folder import RunFolder


@click.command()
@click.argument("model")
@option_flags({"profile"})
@click.option("--dtype", metavar="TYPE", help="Default: vLLM's choice, or float32 on cpu.")
@click.option("--max-model-len", type=click.IntRange(min=2), help="The longest prompt plus reply, in tokens.")
@click.option("--tp-size", "--tp_size", type=click.IntRange(min=1), default=1, help="GPUs to spread the model over.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: a free one.")
@click.option("--vllm-argument", "vllm_arguments", multiple=True, metavar="FLAG", help="For vllm serve. Repeatable.")
def serve(model: str, profile: str | None, **settings: Any) -> None:
    """Prints its address and name once it answers."""
    from trinity_ops.serving.serve import serving

    if invocation.folder:
        Turn(invocation.folder.path).leave()  # from here on, this job's own reservation holds the GPUs
    profile = options_from({"profile": profile}).profile or "gpu"
    logs = invocation.folder.logs if invocation.folder else Path(tempfile.mkdtemp(prefix="trinity-ops-serve-"))
    try:
        with serving(model, logs / "vllm.log", profile=profile, **settings) as server:
            invocation.answer({"base_url": server.base_url, "model": server.name})
            server.run_until_stopped()
    except KeyboardInterrupt:
        click.echo("Stopped the server.", err=True)


@click.command()
@click.argument("benchmark")
@click.option("--base-url", required=True, metavar="URL", help="An OpenAI-compatible endpoint, with its /v1.")
@click.option("--model", required=True, metavar="NAME", help="The name that the endpoint serves the model under.")
@click.option("--out", type=absolute, metavar="DIR", help="For the episodes and scores. A run folder has its own.")
@click.option("--weights", multiple=True, metavar="LABEL=MODEL", help="Swap these in and score them. Repeatable.")
@click.option("--concurrency", type=click.IntRange(1, 1000), default=64, show_default=True, help="Episodes at once.")
@click.option("--speed/--no-speed", default=None, help="Time the server too. Default: if `serve` started it.")
@site_flag
@option_flags({"profile", "eval_taskset_path", "eval_limit", "eval_samples", "overrides"})
@click.option("--plan", "resolved", hidden=True)  # the operator resolves a benchmark's name itself
def evaluate(
    benchmark: str,
    base_url: str,
    model: str,
    out: Path | None,
    weights: tuple[str, ...],
    concurrency: int,
    speed: bool | None,
    site_file: str | None,
    resolved: str | None,
    **flags: Any,
) -> None:
    """BENCHMARK is a name, or a run folder. If it is interrupted, the same command goes on where it stopped."""
    site, options, folders = site_from(site_file), options_from(flags), _labelled_models(weights)
    from trinity_ops.evaluation import exams
    from trinity_ops.evaluation.evaluate import evaluate
    from trinity_ops.evaluation.exam import Target
    from trinity_ops.serving import restarts
    from trinity_ops.serving.speed import LOADS

    several = False
    if "/" in benchmark or RunFolder(Path(benchmark)).record.exists():
        run = load_run(absolute(benchmark))
        if options.given():
            raise OpsError(f"A run folder fixes its own settings, so {', '.join(options.given())} cannot be given.")
        if several := isinstance(run, CheckpointRun):
            folders = folders or {label: each.folder for label, each in run.models.items()}
        profile, todo = run.plan.profile, exams.exams_of_run(run, out or run.folder.evaluation)
    elif out is None:
        raise OpsError("Give --out, the folder for the episodes and scores.")
    else:
        either: TypeAdapter[OutsideBenchmark | Plan] = TypeAdapter(OutsideBenchmark | Plan)
        plan = either.validate_json(resolved) if resolved else site.evaluation_plan(benchmark, options)
        profile = plan.profile if isinstance(plan, Plan) else options.profile or site.profile or "gpu"
        todo = [exams.exam_of_benchmark(plan, out)]

    load = LOADS[profile] if (restarts.is_ours(model) if speed is None else speed) else None
    scores = evaluate(todo, Target(base_url.rstrip("/"), model, concurrency), folders, load)
    results = {name: each.model_dump(mode="json", exclude={"sampling"}) for name, each in scores.items()}
    tables = ["\n".join([*([name] if several else []), *each.table()]) for name, each in scores.items()]
    invocation.answer(results if several else results[todo[0].name], "\n\n".join(tables))


def _labelled_models(pairs: tuple[str, ...]) -> dict[str, Path]:
    folders = {}
    for pair in pairs:
        label, _, model = pair.partition("=")
        if not (label.isidentifier() and model) or label in folders:  # the label becomes a file's name
            raise OpsError(f"--weights takes LABEL=MODEL, with a new one-word label each time, not {pair!r}.")
        folders[label] = models.fetch_model(model)
    return folders
