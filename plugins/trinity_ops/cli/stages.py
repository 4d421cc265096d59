"""One subcommand for each stage. People and the operators call the same ones."""

import json
import secrets
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from trinity_ops.cli.flags import absolute_store, option_flags, options_from, site_flag, site_from, store_flag
from trinity_ops.cli.invocation import invocation
from trinity_ops.config import tasksets, trinity_config
from trinity_ops.config.plan import Plan
from trinity_ops.config.run import Run
from trinity_ops.errors import OpsError
from trinity_ops.run_folder import RunFolder, make_run_id


def _absolute(text: str) -> Path:
    return Path(text).expanduser().absolute()


@click.command()
@click.argument("benchmark")
@click.option("--dry-run", is_flag=True, help="Only print Trinity's config. Needs no cluster, model or data.")
@click.option("--run-root", metavar="DIR", help="Where to make the run folder. Default: the site file's, or ./runs.")
@store_flag
@site_flag
@option_flags()
@click.option("--plan", "resolved", hidden=True)  # the operator resolves the plan itself, and names the folder
@click.option("--out", hidden=True)
def configure(
    benchmark: str,
    dry_run: bool,
    run_root: str | None,
    store: str | None,
    site_file: str | None,
    resolved: str | None,
    out: str | None,
    **flags: Any,
) -> None:
    """Make a run folder with a checked Trinity config."""
    if resolved and out:
        plan, path = Plan.model_validate_json(resolved), _absolute(out)
    else:
        site = site_from(site_file)
        plan, store = site.plan(benchmark, options_from(flags)), store or site.store
        path = _absolute(run_root or site.run_root or "runs") / make_run_id(datetime.now(UTC), secrets.token_hex())
    if dry_run:
        click.echo(trinity_config.render(plan, RunFolder(path), {}), nl=False)
        return
    from trinity_ops.config.configure import configure

    invocation.answer(configure(plan, path, absolute_store(store)))


@click.command()
@click.argument("run_dir", type=_absolute)
def train(run_dir: Path) -> None:
    """Train a configured run on the Ray cluster that this machine belongs to."""
    run = Run.load(run_dir)
    from trinity_ops.training.train import train

    invocation.answer(train(run).model_dump(mode="json", include={"checkpoint", "steps", "episodes"}))


@click.command()
@click.argument("checkpoint", type=_absolute)
@click.argument("out", type=_absolute)
@click.option("--dtype", type=click.Choice(["bfloat16", "keep"]), default="bfloat16", show_default=True)
@click.option("--base-model", metavar="MODEL", help="Supplies a config or tokenizer that the checkpoint lacks.")
def merge(checkpoint: Path, out: Path, dtype: str, base_model: str | None) -> None:
    """Merge FSDP shards into a folder that vLLM and transformers load."""
    from trinity_ops.checkpoints.merge import merge

    invocation.answer(merge(checkpoint, out, dtype, base_model))


@click.command()
@click.argument("model")
@option_flags({"profile"})
@click.option("--dtype", metavar="TYPE", help="Default: vLLM's choice, or float32 on cpu.")
@click.option("--max-model-len", type=click.IntRange(min=2), help="The longest prompt plus reply, in tokens.")
@click.option("--tp-size", "--tp_size", type=click.IntRange(min=1), default=1, help="GPUs to spread the model over.")
@click.option("--port", type=click.IntRange(1, 65535), help="Default: a free one.")
@click.option("--vllm-argument", "vllm_arguments", multiple=True, metavar="FLAG", help="For vllm serve. Repeatable.")
def serve(model: str, profile: str | None, **settings: Any) -> None:
    """Serve a model with vLLM on loopback, until stopped. Prints its address and name once it answers."""
    from trinity_ops.serving.serve import serving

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
@click.option("--out", required=True, type=_absolute, metavar="DIR", help="For the episodes and scores.json.")
@click.option("--weights", multiple=True, metavar="LABEL=MODEL", help="Swap these in and score them. Repeatable.")
@click.option("--concurrency", type=click.IntRange(1, 1000), default=64, show_default=True, help="Episodes at once.")
@site_flag
@option_flags({"profile", "eval_taskset_path", "eval_limit", "eval_samples", "overrides"})
@click.option("--plan", "resolved", hidden=True)  # the operator resolves a benchmark's name itself
def evaluate(
    benchmark: str,
    base_url: str,
    model: str,
    out: Path,
    weights: tuple[str, ...],
    concurrency: int,
    site_file: str | None,
    resolved: str | None,
    **flags: Any,
) -> None:
    """Score a served model on a benchmark's held-out tasks. BENCHMARK is a name, or a run folder."""
    from trinity_ops import models
    from trinity_ops.evaluation.settings import Sampling

    site = site_from(site_file)
    options, folders = options_from(flags), _labelled_models(weights)
    if "/" in benchmark or RunFolder(Path(benchmark)).record.exists():
        run = Run.load(_absolute(benchmark))
        if options.given():
            raise OpsError(f"A run folder fixes its own settings, so {', '.join(options.given())} cannot be given.")
        plan, template = run.plan, models.chat_template(run.base_model)
        tasks = {name: list(tasksets.read_tasks(run.folder.held_out_tasks(name))) for name in run.held_out_tasks}
    else:
        plan = Plan.model_validate_json(resolved) if resolved else site.plan(benchmark, options)
        template = None
        tasks = tasksets.Tasksets(plan, Path.home() / ".cache" / "trinity-ops").held_out()

    from trinity_ops.evaluation.evaluate import evaluate

    sampling = Sampling.of(plan, template)
    scores = evaluate(
        plan, tasks, sampling, base_url=base_url, model=model, out=out, weights=folders, concurrency=concurrency
    )
    invocation.answer(scores.model_dump(mode="json", exclude={"sampling"}), "\n".join(scores.table()))


def _labelled_models(pairs: tuple[str, ...]) -> dict[str, Path]:
    from trinity_ops.models import fetch_model

    folders = {}
    for pair in pairs:
        label, _, model = pair.partition("=")
        if not (label.isidentifier() and model) or label in folders:  # the label becomes a file's name
            raise OpsError(f"--weights takes LABEL=MODEL, with a new one-word label each time, not {pair!r}.")
        folders[label] = fetch_model(model)
    return folders


@click.command()
@click.argument("benchmark")
@click.argument("file", type=_absolute)
@site_flag
def score(benchmark: str, file: Path, site_file: str | None) -> None:
    """Judge the rows of FILE, which have a response and an answer. Prints them as JSON Lines, with `correct`."""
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
@click.argument("path", type=_absolute)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def analyze(path: Path, as_json: bool) -> None:
    """Count successes and turns in a JSON Lines dump of episodes, or in each dump of a run folder."""
    from trinity_ops.rollouts import analysis

    found = analysis.analyze_run(Run.load(path)) if path.is_dir() else {path.name: analysis.analyze_file(path)}
    result = {name: each.model_dump(mode="json") for name, each in found.items()}
    text = "\n\n".join(f"{name}: {each.text()}" for name, each in found.items())
    invocation.answer(result if path.is_dir() else result[path.name], None if as_json else text)


@click.command()
@click.argument("run_dir", type=_absolute)
@store_flag
def publish(run_dir: Path, store: str | None) -> None:
    """Publish a finished run's artifacts and report."""
    run = Run.load(run_dir)
    from trinity_ops.results.publish import publish

    invocation.answer(publish(run, store))


COMMANDS = (configure, train, merge, serve, evaluate, score, analyze, publish)
