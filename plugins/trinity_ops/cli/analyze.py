"""`trinity-ops analyze`."""

import json
import math
from pathlib import Path
from typing import Any

import click

from trinity_ops.cli.invocation import invocation
from trinity_ops.cli.places import json_flag
from trinity_ops.errors import OpsError
from trinity_ops.files import absolute, write_atomically
from trinity_ops.run_folder import RunFolder


@click.command()
@click.argument("path")
@click.option("--threshold", type=float, help="Count an episode as solved when its reward is above this.")
@json_flag
@click.option("--html", type=absolute, metavar="FILE", help="Also write a page with plots and transcripts.")
@click.option("--table", type=absolute, metavar="FILE", help="Also write a row for each episode, as .csv or .parquet.")
@click.option("--publish-to", hidden=True)  # the operator's, with a run folder
def analyze(
    path: str, threshold: float | None, as_json: bool, html: Path | None, table: Path | None, publish_to: str | None
) -> None:
    """PATH is a file, a folder or an s3:// URL, with dumps of verl, RAGEN, Trinity, AgentFlow or our own."""
    from trinity_ops.rollouts import analyze, terminal
    from trinity_ops.rollouts.analysis import ANALYSES, added_up

    if threshold is not None and not math.isfinite(threshold):
        raise OpsError("--threshold must be a number.")
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise OpsError(f"--html names the page to write, which must end in .html, not {html.name}.")
    if publish_to and invocation.folder:
        table = invocation.folder.episode_table
    if (folder := RunFolder(absolute(path))).record.is_file():
        from trinity_ops.config.run import Run, load_run

        if not (dumps := folder.dumps()):
            raise OpsError(f"The run {path} has no episodes yet. Train or evaluate first.")
        rule = run.plan.success.by_reward if isinstance(run := load_run(folder.path), Run) else None
        found = analyze.analyze_dumps(dumps, threshold, table, rule)
        if threshold is None:
            write_atomically(folder.analysis, ANALYSES.dump_json(found, indent=2).decode())
    else:
        found = analyze.analyze(path, threshold, table)
    if html:
        from trinity_ops.pages.render import render

        write_atomically(html, render("rollouts/analysis.html", source=path, analyses=found))

    too_long_for_xcom = {"examples", "trend"} if invocation.job_id else None
    each = {name: analysis.model_dump(mode="json", exclude=too_long_for_xcom) for name, analysis in found.items()}
    result: dict[str, Any] = next(iter(each.values()))
    if len(each) > 1:
        result = added_up(found.values()).model_dump(mode="json") | {"dumps": each}
    if publish_to and invocation.folder:
        from trinity_ops.publishing.publish import publish_analysis
        from trinity_ops.store import open_store

        result |= publish_analysis(path, found, invocation.folder, open_store(publish_to), invocation.origin)
    text = "\n\n".join(terminal.describe(name, analysis) for name, analysis in found.items())
    invocation.answer(result, json.dumps(result, indent=2) if as_json else text)
