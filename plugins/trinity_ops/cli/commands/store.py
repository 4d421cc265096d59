"""The commands that work on the store."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from rich.table import Column

from trinity_ops.base.errors import OpsError, printable, unknown_name
from trinity_ops.base.files import absolute, atomic_file
from trinity_ops.cli.places import DEFAULT_HOME, existing_store, json_flag, site_flag, store_flag
from trinity_ops.reports.table_files import table_writer
from trinity_ops.reports.tables import table_lines
from trinity_ops.store import index
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import StoredRun

if TYPE_CHECKING:
    from trinity_ops.records.comparison import Comparison

RUNS_LISTED = 30
_NAMING_RUNS = "Name a run as `runs` lists it, by the start or the end of that, by a short id, or as BENCHMARK/latest."


def _stored(store: Store, *names: str) -> list[StoredRun]:
    known = index.entries(store)
    return [StoredRun(store, entry.benchmark, entry.run) for entry in (index.find(known, name) for name in names)]


def _entries_of(store: Store, benchmark: str | None) -> list[RunEntry]:
    if benchmark:
        store.folders(benchmark)  # fails if they cannot be listed, where the index would only skip them
    known = index.entries(store)
    if benchmark and known and not any(entry.benchmark == benchmark for entry in known):
        raise OpsError(unknown_name("benchmark", benchmark, {entry.benchmark for entry in known}))
    return [entry for entry in known if benchmark in (None, entry.benchmark)]


def _listing(entries: list[RunEntry]) -> list[str]:
    """Return a line for each run. The code has a column only where some run recorded it."""
    columns = [Column(), Column(min_width=9), Column(justify="right", min_width=5), Column()]
    rows = []
    for entry in entries:
        score = "" if entry.score is None else f"{entry.score:.1%}"
        label = f"[{entry.label}] " if entry.label else ""
        rows.append([str(entry), entry.status, score, label + entry.headline[:110]])
    if any(entry.code for entry in entries):
        from trinity_ops.config.code import describe_code  # slow to import

        columns.insert(-1, Column())
        for row, entry in zip(rows, entries, strict=True):
            row.insert(-1, describe_code(entry.code))
    return table_lines(columns, rows)


def _export(entries: list[RunEntry], path: Path) -> None:
    from trinity_ops.store.run_table import run_table

    columns, rows = run_table(entries)
    with atomic_file(path) as unfinished, table_writer(path)(unfinished, columns) as write:
        for row in rows:
            write(row)


@click.command()
@click.argument("benchmark", required=False)
@click.option("--limit", type=click.IntRange(min=0), help=f"0 lists all. Default: {RUNS_LISTED}, or all with --table.")
@click.option("--group", metavar="NAME", help="List only the runs of this group.")
@json_flag
@click.option("--table", type=absolute, metavar="FILE", help="Write a row for each run, as .csv or .parquet.")
@store_flag
@site_flag
def runs(
    benchmark: str | None,
    limit: int | None,
    group: str | None,
    as_json: bool,
    table: Path | None,
    store: str | None,
    site_file: str | None,
) -> None:
    known = _entries_of(existing_store(store, site_file), benchmark)
    known = [entry for entry in known if group in (None, entry.group)]
    if limit is None and not table:
        limit = RUNS_LISTED
    shown = known[::-1][: limit or None]
    if table:
        _export(shown, table)
        click.echo(f"Wrote {len(shown)} of {len(known)} runs to {table}.", err=True)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(shown)))
    elif not table:
        for line in _listing(shown):
            click.echo(line)
        if len(shown) < len(known) or not known:
            click.echo(f"{len(shown)} of {len(known)} runs.{' --limit 0 lists all.' if known else ''}", err=True)


@click.command(epilog=_NAMING_RUNS)
@click.argument("before")
@click.argument("after")
@json_flag
@store_flag
@site_flag
def compare(before: str, after: str, as_json: bool, store: str | None, site_file: str | None) -> None:
    from trinity_ops.reports.run_text import describe_comparison
    from trinity_ops.verdict.comparison import Side, compare

    found = compare(*map(Side.of, _stored(existing_store(store, site_file), before, after)))
    if as_json:
        click.echo(found.model_dump_json(indent=2))
        return
    click.echo("\n".join(map(printable, [*describe_comparison(found), *_every_flip(found)])))


def _every_flip(found: "Comparison") -> list[str]:
    lines = [
        f"All {kind} in {taskset} of {name}: {' '.join(map(str, tasks))}"
        for name, paired in found.paired.items()
        for kind, taskset, tasks in paired.flipped()
    ]
    hint = f"To read one: trinity-ops episodes {found.after} {found.before} --set SET --task TASK --full"
    return ["", *lines, hint] if lines else []


@click.command(epilog=_NAMING_RUNS)
@click.argument("run")
@click.argument("files", nargs=-1)
@click.option("--out", type=absolute, metavar="DIR", help="Default: ./<benchmark>/<run>.")
@store_flag
@site_flag
def download(run: str, files: tuple[str, ...], out: Path | None, store: str | None, site_file: str | None) -> None:
    """FILES are names, folders or patterns within the run, such as model or '*.json'. Default: all."""
    from trinity_ops.store.download import download

    (stored,) = _stored(existing_store(store, site_file), run)
    out = out or absolute(str(stored))
    download(stored, out, files)
    click.echo(out)


@click.command(epilog=_NAMING_RUNS)
@click.argument("action", type=click.Choice(["pin", "reset"]))
@click.argument("benchmark")
@click.argument("run", required=False)
@click.option("--reason", default="", metavar="TEXT", help="Why. The history shows it, with your user name.")
@store_flag
@site_flag
def baseline(
    action: str, benchmark: str, run: str | None, reason: str, store: str | None, site_file: str | None
) -> None:
    """\b
    pin    judges later nights against the healthy nights up to RUN, so that even a very slow drift shows.
    reset  accepts an intended change: it drops any pin, and starts the baseline again at RUN.

    RUN defaults to the latest night of the nightly series, whatever else has run since."""
    from trinity_ops.verdict import pins
    from trinity_ops.verdict.shifts import MIN_NIGHTS

    opened = existing_store(store, site_file)
    known = _entries_of(opened, benchmark)
    night = index.find(known, run) if run else pins.latest_night(known)
    chosen = (pins.pin if action == "pin" else pins.reset)(
        opened, known, night, pins.decision_by(pins.local_user(), reason)
    )
    click.echo(f"The baseline of {benchmark} is {'pinned to' if action == 'pin' else 'now'} {len(chosen)} night(s):")
    for entry in chosen:
        click.echo(f"  {entry.run}  {entry.score:.1%}")
    if (missing := MIN_NIGHTS - len(chosen)) > 0:
        click.echo(f"The next {missing} healthy night(s) join it. Until then, verdicts are `new`.")


@click.command()
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@click.option("--keep-run-folders", "run_folders", type=click.IntRange(min=1), help="In place of the site file's.")
@click.option("--keep-weights", "weights", type=click.IntRange(min=1), help="In place of the site file's.")
@click.option("--run-root", metavar="DIR", help="Default: the site file's.")
@store_flag
@site_flag
def prune(dry_run: bool, run_root: str | None, store: str | None, site_file: str | None, **counts: Any) -> None:
    from trinity_ops.config.site import Retention, load_site
    from trinity_ops.store.retention import prune

    site = load_site(site_file)
    keep = site.retention.model_copy(update={name: count for name, count in counts.items() if count})
    if keep == Retention():
        raise OpsError("No retention is set, so nothing is removed. Set it in the site file, or with the --keep flags.")
    root = absolute(run_root or site.run_root or f"{DEFAULT_HOME}/runs")
    for place in prune(existing_store(store, site_file), root, keep, dry_run=dry_run):
        click.echo(f"{'Would remove' if dry_run else 'Removed'} {place}")
