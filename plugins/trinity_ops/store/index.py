"""Every run of a store in one read. The index is only a cache: the runs' own folders are the truth.

It takes no lock. Each file in it is a list of entries. A writer reads them all, writes their union under a new name,
and only then deletes those that it read. Two writers at once leave two files, and the next one joins them.
"""

import logging
import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import msgspec

from trinity_ops.base.errors import OpsError, Transient, unknown_name
from trinity_ops.records.run_folder import RUN_ID
from trinity_ops.store.backends import Store
from trinity_ops.store.manifest import MANIFEST, REPORT, parse_manifest
from trinity_ops.store.run_entry import RunEntry, entry_of
from trinity_ops.store.stored_run import StoredRun

log = logging.getLogger(__name__)

FOLDER, LIVE_FOLDER = "_index", "_live"
REQUESTS_AT_ONCE = 10

LATEST = "latest"


# Raise it whenever an entry, or the key of a series, is computed otherwise. The index is then made anew.
VERSION = 3


class _File(msgspec.Struct):
    version: int
    entries: list[RunEntry]


_Index = dict[tuple[str, str], RunEntry]


def benchmarks_in(store: Store) -> list[str]:
    """Return the store's folders, but for our own, such as the index and the live records."""
    return sorted(name for name in store.folders("") if name not in (FOLDER, LIVE_FOLDER))


def entries(store: Store) -> list[RunEntry]:
    """Return every run, oldest first. Runs that were copied into the store are found, and deleted ones dropped.

    A run or a benchmark that cannot be read is skipped, with a warning that names it.
    """
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        reading = pool.submit(_read, store)
        benchmarks = benchmarks_in(store)
        listed = zip(benchmarks, pool.map(lambda benchmark: runs_of(store, benchmark), benchmarks), strict=True)
        present = {(benchmark, run) for benchmark, runs in listed for run in runs if RUN_ID.fullmatch(run)}
        index, files = reading.result()
        # A `broken` record is the one thing that a copied-in run is meant to replace.
        broken = [run for run, entry in index.items() if entry.status == "broken" and run in present]
        for run, is_broken in zip(broken, pool.map(lambda run: _is_broken_record(store, *run), broken), strict=True):
            if not is_broken:
                del index[run]
        found = list(filter(None, pool.map(lambda run: _read_entry(store, *run), present - index.keys())))
    if found:
        _join(index, found)
        with suppress(OpsError, OSError):  # a reader may have no right to write
            _write(store, index, files)
    return sorted((entry for run, entry in index.items() if run in present), key=lambda entry: entry.run)


def record(store: Store, entry: RunEntry) -> None:
    index, files = _read(store)
    if index.get((entry.benchmark, entry.run)) != entry or len(files) > 1:
        index[entry.benchmark, entry.run] = entry
        _write(store, index, files)


def forget(store: Store, benchmark: str, run: str) -> None:
    """Drop a run just before it is replaced, so that a failure then does not leave its old verdict in the lists."""
    index, files = _read(store)
    if index.pop((benchmark, run), None):
        _write(store, index, files)


def find(known: Iterable[RunEntry], name: str) -> RunEntry:
    """Find a run by its id, the start or the end of that, a short id or `latest`. `<benchmark>/` may come first.

    A short id is the start of the id's last part, as with a commit.
    """
    known = list(known)
    benchmark, _, run = name.strip().strip("/").rpartition("/")
    benchmark = benchmark.rpartition("/")[2]  # a run's whole location will do
    if benchmark and not (own := [entry for entry in known if entry.benchmark == benchmark]):
        raise OpsError(unknown_name("benchmark", benchmark, {entry.benchmark for entry in known} or ["(none yet)"]))
    among = own if benchmark else known
    if run == LATEST:
        matches = [entry for entry in among if _may_be_latest(entry)][-1:]
        if among and not matches:
            raise OpsError(
                f"There is no {name!r}: each run is broken, part of an experiment or a bisection, or ran other code. "
                f"Name one by its id, such as {among[-1]}."
            )
    else:
        matches = [entry for entry in among if run and is_short_for(run, entry.run)]
    if not matches:
        raise OpsError(f"There is no published run {name!r}. `trinity-ops runs` lists them.")
    if len(matches) > 1:
        raise OpsError(f"{name!r} could be {len(matches)} runs, such as {matches[-2]} and {matches[-1]}.")
    return matches[0]


def _may_be_latest(entry: RunEntry) -> bool:
    return entry.status != "broken" and entry.purpose in ("nightly", "manual") and not entry.ran_other_code


def is_short_for(name: str, run: str) -> bool:
    return run.startswith(name) or run.endswith(name) or run.rpartition("-")[2].startswith(name)


def _read(store: Store) -> tuple[_Index, list[str]]:
    index: _Index = {}
    seen: dict[str, bytes | None] = {}
    while unread := store.list(FOLDER).keys() - seen.keys():
        for name in unread:
            seen[name] = b""
            with suppress(msgspec.MsgspecError, PermissionError):  # its runs are then read from their folders
                seen[name] = data = store.read(f"{FOLDER}/{name}")
                file = msgspec.json.decode(data or b"", type=_File)
                _join(index, file.entries if file.version == VERSION else [])
        if all(seen[name] is not None for name in unread):  # else a writer has just moved one into a newer file
            break
    return index, list(seen)


def _join(index: _Index, more: Iterable[RunEntry]) -> None:
    for entry in more:
        if (known := index.get(key := (entry.benchmark, entry.run))) is None or _rank(known) <= _rank(entry):
            index[key] = entry


def _rank(entry: RunEntry) -> tuple[bool, datetime]:
    """Results beat `broken` whatever the times say, as those come from the clocks of two machines."""
    return entry.status != "broken", entry.published


def _write(store: Store, index: _Index, replaced: list[str]) -> None:
    text = msgspec.json.encode(_File(VERSION, list(index.values()))).decode()
    store.write(f"{FOLDER}/{secrets.token_hex(12)}.json", text)
    for name in replaced:
        store.delete(f"{FOLDER}/{name}")


def runs_of(store: Store, benchmark: str) -> set[str]:
    try:
        return store.folders(benchmark)
    except OSError as error:
        log.warning("Skipped all runs of %s: %s", benchmark, error)
        return set()


def _is_broken_record(store: Store, benchmark: str, run: str) -> bool:
    """Whether the run has no report, as a broken one has not. This is quicker to tell than what the summary says."""
    key = f"{benchmark}/{run}/{MANIFEST}"
    try:
        return REPORT not in parse_manifest(store.read(key) or b"", key).files
    except (OpsError, OSError):  # reading its summary will tell what is wrong
        return False


def _read_entry(store: Store, benchmark: str, run: str) -> RunEntry | None:
    try:
        if store.size(f"{benchmark}/{run}/{MANIFEST}") is None:
            return None
        summary = StoredRun(store, benchmark, run).summary()
    except Transient:  # a retry will have the whole history
        raise
    except (OpsError, OSError) as error:
        log.warning("Skipped %s/%s: %s", benchmark, run, error)
        return None
    return msgspec.structs.replace(entry_of(summary), benchmark=benchmark, run=run) if summary else None
