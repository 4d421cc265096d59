"""`trinity-ops analyze`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute, write_atomically
from trinity_ops.base.readers.json_values import with_whole_characters
from trinity_ops.cli.invocation import invocation
from trinity_ops.cli.places import existing_store, json_flag, site_flag, store_flag

if TYPE_CHECKING:
    from trinity_ops.store.stored_run import StoredRun


def _published_run(name: str, store: str | None, site_file: str | None) -> "StoredRun | None":
    if absolute(name).exists():
        return None
    from trinity_ops.store.naming import locate_run, may_name_run  # slow to import

    return locate_run(name, lambda: existing_store(store, site_file)) if may_name_run(name) else None


@click.command()
@click.argument("path")
@click.option("--threshold", type=float, help="Count an episode as solved when its reward is above this.")
@json_flag
@click.option("--html", type=absolute, metavar="FILE", help="Also write a page with plots and transcripts.")
@click.option("--table", type=absolute, metavar="FILE", help="Also write a row for each episode, as .csv or .parquet.")
@store_flag
@site_flag
@click.option("--publish-to", hidden=True)  # the operator passes these two, with a run folder
@click.option("--plan", "resolved", hidden=True)
def analyze(
    path: str,
    threshold: float | None,
    as_json: bool,
    html: Path | None,
    table: Path | None,
    store: str | None,
    site_file: str | None,
    publish_to: str | None,
    resolved: str | None,
) -> None:
    """PATH is a file, a folder or an s3:// URL, with dumps of verl, RAGEN, Trinity, AgentFlow or our own.

    It may also name a published run, such as countdown/latest."""
    from trinity_ops.records.analysis import analyses_as_json
    from trinity_ops.reports.analysis_text import describe_analyses
    from trinity_ops.stages.analyze.analyze import analyze

    if html and html.suffix.lower() not in (".html", ".htm"):
        raise OpsError(f"--html names the page to write, which must end in .html, not {html.name}.")
    if publish_to and invocation.folder:
        table = invocation.folder.episode_table
    if stored := _published_run(path, store or publish_to, site_file):
        from trinity_ops.episodes.published import analyze_published

        analyses = analyze_published(stored, threshold, table)
    else:
        analyses = analyze(path, threshold, table)
    if html:
        from trinity_ops.reports.render import render

        write_atomically(html, render("reports/analysis.html", source=with_whole_characters(path), analyses=analyses))

    result = analyses_as_json(analyses, brief=bool(invocation.job_id))  # a job's result becomes an XCom
    if publish_to and resolved and invocation.folder:
        from trinity_ops.config.run_plan import RunPlan
        from trinity_ops.stages.publish.publish import publish_analyses

        plan = RunPlan.model_validate_json(resolved)
        result |= publish_analyses(plan, invocation.folder.path, analyses, publish_to, invocation.origin)
    invocation.answer(result, json.dumps(result, indent=2) if as_json else describe_analyses(analyses))
