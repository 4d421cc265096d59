"""`trinity-ops episodes`."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, TypeVar, get_args

import click

from trinity_ops.base.errors import OpsError, printable
from trinity_ops.cli.places import existing_store, json_flag, site_flag, store_flag
from trinity_ops.episodes import published, text
from trinity_ops.episodes.filters import Filters, Order, Outcome, parse_episode_name
from trinity_ops.episodes.local import open_path
from trinity_ops.episodes.opening import open_tables
from trinity_ops.episodes.query import EpisodeTable, Selection, check_names
from trinity_ops.store import index
from trinity_ops.store.backends import Store
from trinity_ops.store.naming import locate_run
from trinity_ops.store.stored_run import StoredRun

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 500

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _filter_flag(declaration: str, **settings: Any) -> Callable[[_Command], _Command]:
    name = declaration.removeprefix("--").partition("/")[0]
    return click.option(declaration, default=None, help=Filters.model_fields[name].description, **settings)


@click.command(epilog="A RANGE is 5, 5..10, 5.. or ..10. Name a run by its id, a short id or BENCHMARK/latest.")
@click.argument("sources", metavar="RUN_OR_PATH [RUN]...", nargs=-1, required=True)
@_filter_flag("--dump", metavar="NAME")
@_filter_flag("--set", metavar="NAME")
@_filter_flag("--task", metavar="ID")
@_filter_flag("--step", metavar="RANGE")
@_filter_flag("--outcome", type=click.Choice(get_args(Outcome)))
@_filter_flag("--reward", metavar="RANGE")
@_filter_flag("--tokens", metavar="RANGE")
@_filter_flag("--characters", metavar="RANGE")
@_filter_flag("--turns", metavar="RANGE")
@_filter_flag("--truncated/--not-truncated")
@_filter_flag("--disputed/--not-disputed")
@_filter_flag("--search", metavar="TEXT")
@_filter_flag("--sort", type=click.Choice(get_args(Order)))
@click.option(
    "--recent", type=click.IntRange(1, published.MAX_RUNS), metavar="N", help="Add its benchmark's N newest other runs."
)
@click.option("--show", metavar="EPISODE", help="Print one whole transcript, named as in the list.")
@click.option("--full", is_flag=True, help="Print whole transcripts in place of the list.")
@click.option("--limit", type=click.IntRange(min=0), default=30, show_default=True, help="0 prints all.")
@click.option("--offset", type=click.IntRange(min=0), default=0, help="Leave out this many matches first.")
@click.option("--threshold", type=float, help="At a path, count an episode as solved when its reward is above this.")
@json_flag
@store_flag
@site_flag
def episodes(
    sources: tuple[str, ...],
    recent: int | None,
    show: str | None,
    full: bool,
    limit: int,
    offset: int,
    threshold: float | None,
    as_json: bool,
    store: str | None,
    site_file: str | None,
    **flags: Any,
) -> None:
    """RUN_OR_PATH is a published run, a run folder, anything that `analyze` reads, or its Parquet table.

    Several published runs, with --set and --task, show one task across them."""
    named = parse_episode_name(show) if show else {}
    if named and flags["dump"] not in (None, named["dump"]):
        raise OpsError(f"--show names an episode of {named['dump']}, and --dump another dump.")
    filters = Filters.parse(flags | named)
    tables = _open(sources, recent, filters, threshold, cache(partial(existing_store, store, site_file)))
    check_names(tables, filters)
    selection = Selection(tables, filters)
    if show and not len(selection):
        raise OpsError(f"There is no episode {show} that passes the filters.")

    end = min(len(selection), offset + limit) if limit else len(selection)
    pages = (selection.page(start, min(ROWS_AT_ONCE, end - start)) for start in range(offset, end, ROWS_AT_ONCE))
    if as_json:
        _print_json(text.as_json(found) for page in pages for found in page)
    elif show or full:
        for found in (found for page in pages for found in page):
            click.echo("\n".join(text.describe_transcript(found)) + "\n")
    else:
        for page in pages:
            click.echo("\n".join(text.describe_list(page, filters.search, with_runs=len(sources) > 1 or bool(recent))))
    if not show:
        rest = f" --offset {end} goes on, and --limit 0 prints all." if end < len(selection) else ""
        click.echo(f"{selection.headline()}.{rest}", err=True)


def _print_json(rows: Iterable[dict[str, Any]]) -> None:
    """Print a list as it comes, as all of a night's episodes would not fit in memory."""
    click.echo("[", nl=False)
    for number, row in enumerate(rows):
        click.echo(f"{',' if number else ''}\n{json.dumps(row)}", nl=False)
    click.echo("\n]")


def _open(
    sources: Sequence[str], recent: int | None, filters: Filters, threshold: float | None, store: Callable[[], Store]
) -> list[EpisodeTable]:
    located = [locate_run(source, store) for source in sources]
    runs = [run for run in located if run]
    if len(runs) < len(sources):
        if len(sources) > 1 or recent:
            raise OpsError(f"{sources[located.index(None)]} is no published run, and only those are shown together.")
        table, remarks = open_path(sources[0], threshold)
        for remark in remarks:
            log.warning("%s", printable(remark))
        return [table]
    if threshold is not None:
        raise OpsError("A published run's outcomes are settled, so --threshold does not apply. Use --reward.")
    if recent:
        entries = published.recent_runs(index.entries(runs[0].store), runs[0], recent)
        runs += [StoredRun(runs[0].store, entry.benchmark, entry.run) for entry in entries]
    files, remarks = published.choose_files([(run, run.summary()) for run in runs], filters)
    for remark in remarks:
        log.warning("%s", printable(remark))
    return open_tables(files)
