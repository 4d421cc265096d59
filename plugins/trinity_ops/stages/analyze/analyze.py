"""The analyze stage: every dump in a file, a folder or a bucket."""

import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute, atomic_file
from trinity_ops.base.processes.forked import call_forked, cpu_limit
from trinity_ops.base.readers.json_values import with_whole_characters
from trinity_ops.config.success import SuccessRule
from trinity_ops.records.analysis import Analysis, save_analyses
from trinity_ops.records.dump import NotADump
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.reports.table_files import table_writer
from trinity_ops.stages.analyze.dumps import holds_pickles, open_dump, unpacked
from trinity_ops.stages.analyze.episode_table import TableRows, episode_table
from trinity_ops.stages.analyze.formats import agentflow
from trinity_ops.stages.analyze.part_tally import tally_of
from trinity_ops.stages.analyze.search import Found, Source, choose_keys, find_dumps
from trinity_ops.stages.analyze.tally import analysis_of, analyze_dump
from trinity_ops.store.backends import copy_file, open_store

log = logging.getLogger(__name__)


def analyze(
    location: str, threshold: float | None = None, table: Path | None = None, *, save: bool = True
) -> dict[str, Analysis]:
    """Return the analysis of each dump at `location`, by name. `table` gets a row for each episode.

    The first analysis names the files that were skipped. With `save`, a run folder keeps its analyses for `publish`.
    """
    if RunFolder(absolute(location)).record.is_file():
        return _analyze_run(absolute(location), threshold, table, save)
    with _on_this_machine(location) as (path, not_copied):
        found = find_dumps(path)
        found.skipped |= not_copied
        return _analyze_found(found, threshold, table, None, searched=path if path.is_dir() else None)


def _analyze_run(path: Path, threshold: float | None, table: Path | None, save: bool) -> dict[str, Analysis]:
    """Analyse a run folder by its benchmark's success rule."""
    from trinity_ops.store.run_record import load_run  # slow to import, and other dumps do not need it

    run = load_run(path)
    if not (dumps := run.folder.dumps()):
        raise OpsError(f"The run {path} has no episodes yet. Train or evaluate first.")
    rule = run.plan.training.success.by_reward if run.plan.training else None
    analyses = analyze_dumps(dumps, threshold, table, rule)
    if save and threshold is None:
        save_analyses(analyses, run.folder.analysis)
    return analyses


def analyze_dumps(
    dumps: Mapping[str, Path],
    threshold: float | None = None,
    table: Path | None = None,
    rule: SuccessRule | None = None,
) -> dict[str, Analysis]:
    """Return the analysis of each of the named dumps."""
    return _analyze_found(Found(dict(dumps)), threshold, table, rule, searched=None)


def _analyze_found(
    found: Found, threshold: float | None, table: Path | None, rule: SuccessRule | None, searched: Path | None
) -> dict[str, Analysis]:
    """Analyse the dumps. In a folder that was `searched`, a file that holds something else is skipped."""
    if threshold is not None and not math.isfinite(threshold):
        raise OpsError("--threshold must be a number.")
    pickled = {name: source for name, source in found.dumps.items() if holds_pickles(source)}
    writer = table_writer(table) if table else None

    def analyze_all() -> dict[str, Analysis]:
        analyses, skipped = {}, dict(found.skipped)
        with episode_table(unfinished_table, writer) if unfinished_table and writer else nullcontext() as rows:
            for name, source in found.dumps.items():
                shown = with_whole_characters(name)  # a file's name need not be UTF-8
                try:
                    with _guarded(source, Path(scratch)) if name in pickled else nullcontext(source) as readable:
                        analyses[shown] = _analyze_one(shown, readable, threshold, rule, rows)
                except NotADump as error:
                    if not searched:
                        raise
                    skipped[name] = str(error).replace(str(source), "it").rstrip(".")
        skipped = with_whole_characters(dict(sorted(skipped.items())))
        if searched and not analyses:
            some = "; ".join(f"{name} ({reason})" for name, reason in list(skipped.items())[:5])
            raise OpsError(f"{searched} holds no dump." + (f" {len(skipped)} skipped, such as {some}." if some else ""))
        if skipped:
            next(iter(analyses.values())).skipped = skipped
        return analyses

    # The temporary files belong to this process, which is there to remove them if the forked one is ended.
    with ExitStack() as stack:
        unfinished_table = stack.enter_context(atomic_file(table)) if table else None
        if not pickled:
            return analyze_all()
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="trinity-ops-dumps-"))
        return call_forked(analyze_all)


@contextmanager
def _guarded(source: Source, scratch: Path) -> Iterator[Path]:
    """Yield a file of pickles, unpacked, and limit the time that it may take."""
    assert isinstance(source, Path)
    with unpacked(source, scratch) as file, cpu_limit(source, file.stat().st_size):
        yield file


def _analyze_one(
    name: str,
    source: Source,
    threshold: float | None,
    rule: SuccessRule | None,
    rows: TableRows | None,
) -> Analysis:
    dump = open_dump(source, threshold, rule, digester=None if rows else tally_of)
    try:
        return analysis_of(dump, rows.add_dump(name, dump, tally_of)) if rows else analyze_dump(dump, name)
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise OpsError(f"{name} holds values of the wrong kind ({error!s:.200}).") from error


@contextmanager
def _on_this_machine(location: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a local path, and what was not copied there and why.

    A bucket's dumps are copied, because pickles and SQLite files are read out of order.
    """
    if "://" not in location:
        yield absolute(location), {}
        return
    url = location.rstrip("/")
    if agentflow.is_part(url.rpartition("/")[2]):
        url = url.rpartition("/")[0]
    parent, _, name = url.rpartition("/") if url.count("/") > 2 else (url, "", "")
    store = open_store(parent)
    with tempfile.TemporaryDirectory(prefix="trinity-ops-dumps-") as scratch:
        inside, skipped = store.list(name), dict[str, str]()
        wanted = [Path(name, key) for key in choose_keys(inside, skipped)]
        if not inside and name and store.size(name) is not None:
            wanted = [Path(name)]
        if not (wanted or skipped):
            raise OpsError(f"There is no dump at {location}.")
        log.info("Downloading %d file(s) from %s", len(wanted), location)
        if inside:
            Path(scratch, name).mkdir(exist_ok=True)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: copy_file(store, str(key), Path(scratch, key)), wanted))
        try:
            yield Path(scratch, name), skipped
        except OpsError as error:
            raise OpsError(str(error).replace(scratch, parent)) from error
