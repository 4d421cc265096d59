"""Free disk space, when the user has asked for it. Nothing goes that is needed, or not proven to be published."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import partial_path
from trinity_ops.cluster.code.environments import UNUSED_SECONDS, prune_environments
from trinity_ops.config.names import TRIAL_PURPOSES
from trinity_ops.config.site import Retention
from trinity_ops.records.run_folder import RUN_ID, RunFolder
from trinity_ops.store import index, unpublished
from trinity_ops.store.backends import Store
from trinity_ops.store.baseline_policy import DamagedPolicy, read_policy
from trinity_ops.store.download import checked_chunks, published
from trinity_ops.store.folder import is_disk_full
from trinity_ops.store.in_use import SILENT_SECONDS, Dependents, is_running_again
from trinity_ops.store.manifest import MANIFEST, MODEL, REPORT, SUMMARY, Manifest
from trinity_ops.store.masking import is_published_as
from trinity_ops.store.nights import nightly_series, nights_of
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.store.upload import finish_commit

log = logging.getLogger(__name__)


def prune(
    store: Store, run_root: Path, keep: Retention, *, benchmark: str = "", spare: str = "", dry_run: bool = False
) -> Iterator[str]:
    """Remove what `keep` does not cover, and yield the place of each thing as it goes."""
    finished = [entry for entry in index.entries(store) if entry.status != "broken"]
    dependents, refusals = Dependents(store, run_root, finished), []
    for name in [benchmark] if benchmark else sorted({entry.benchmark for entry in finished}):
        runs = [entry for entry in finished if entry.benchmark == name]
        try:
            spared = {spare, *read_policy(store, name).pinned, *_last_healthy_nights(runs)}
        except DamagedPolicy as error:  # the other benchmarks can still free space
            refusals.append(f"Nothing of {name} was removed: {error}")
            continue
        for newer, entry in _with_newer_of_its_kind(runs):
            drops_folder, drops_weights = (bool(count and newer >= count) for count in (keep.run_folders, keep.weights))
            if entry.run in spared or not (drops_folder or drops_weights):
                continue
            stored, folder = StoredRun(store, name, entry.run), RunFolder(run_root / entry.run)
            try:
                if is_running_again(folder, entry):
                    raise OpsError(f"A stage has started again in {folder.path}.")
                if drops_folder:
                    yield from _remove_run_folder(stored, folder, dependents, dry_run)
                if drops_weights:
                    yield from _remove_weights(stored, dependents, dry_run)
            except (OpsError, OSError) as error:
                log.warning("Keeping %s: %s", stored, error)
    if keep.weights:
        for name in [benchmark] if benchmark else index.benchmarks_in(store):
            yield from _remove_unpublished_weights(store, name, {spare, *(entry.run for entry in finished)}, dry_run)
    if keep.run_folders:
        any_run = RunFolder(run_root / "any")
        yield from prune_environments(run_root, any_run.code.name, dry_run)
        yield from _remove_unused(any_run.base_episodes, dry_run)
    if refusals:
        raise DamagedPolicy(" ".join(refusals))


def _remove_unpublished_weights(store: Store, benchmark: str, spared: set[str], dry_run: bool) -> Iterator[str]:
    """Remove the weights that were sent long ago for runs that never got a result. A publish would send them again."""
    for run in sorted(filter(RUN_ID.fullmatch, index.runs_of(store, benchmark) - spared)):
        stored = StoredRun(store, benchmark, run)
        try:
            if (began := unpublished.upload_began(stored)) and began.timestamp() < time.time() - SILENT_SECONDS:
                yield from map(stored.locate, unpublished.remove_weights(stored, dry_run=dry_run))
        except (OpsError, OSError) as error:
            log.warning("Keeping %s: %s", stored, error)


def _remove_unused(cache: Path, dry_run: bool) -> Iterator[str]:
    for folder in cache.glob("*"):
        if all(file.stat().st_mtime < time.time() - UNUSED_SECONDS for file in (folder, *folder.iterdir())):
            if not dry_run:
                shutil.rmtree(folder)
            yield str(folder)


def _with_newer_of_its_kind(runs: Sequence[RunEntry]) -> Iterator[tuple[int, RunEntry]]:
    """Yield each run after the number of newer ones of its kind. The kinds are nights, trials and all others."""
    nights = {run.run for run in nightly_series(runs)} | {run.run for run in runs if run.purpose == "nightly"}
    trials = {run.run for run in runs if run.purpose in TRIAL_PURPOSES}
    yield from enumerate(run for run in reversed(runs) if run.run in trials)
    yield from enumerate(run for run in reversed(runs) if run.run not in nights | trials)
    yield from enumerate(run for run in reversed(runs) if run.run in nights)


def _last_healthy_nights(runs: Sequence[RunEntry]) -> set[str]:
    """Return the runs whose weights a user would go back to after a regression."""
    scheduled = [run for run in runs if run.purpose == "nightly"]
    candidates = [nightly_series(runs), scheduled]
    if not scheduled:  # then smoke runs may outnumber the nights, and any series that was repeated may be the nights
        keys = {run.comparison_key for run in runs if run.comparison_key}
        every_series = (nights_of([run for run in runs if run.comparison_key == key]) for key in keys)
        candidates += [nights for nights in every_series if len(nights) > 1]
    healthy = ([night for night in nights if _is_healthy(night)] for nights in candidates)
    return {nights[-1].run for nights in healthy if nights}


def _is_healthy(night: RunEntry) -> bool:
    return night.status != "regressed" and not night.is_below_base


def _remove_run_folder(stored: StoredRun, folder: RunFolder, dependents: Dependents, dry_run: bool) -> Iterator[str]:
    if not dry_run:
        for half_removed in folder.path.parent.glob(f".{stored.run}.*.partial"):
            shutil.rmtree(half_removed)
    if not folder.path.is_dir():
        return
    if folder.path.is_symlink():
        raise OpsError(f"{folder.path} is a link to a folder elsewhere.")
    dependents.refuse_if_needed(folder.path)
    _prove_published(stored, folder)
    if not dry_run:
        doomed = folder.path
        try:
            doomed = doomed.rename(partial_path(doomed))  # half a run must not pass for one
        except OSError as error:
            if not is_disk_full(error):
                raise
            folder.record.unlink(missing_ok=True)  # this does as well, and needs no room
        shutil.rmtree(doomed)
    yield str(folder.path)


def _prove_published(stored: StoredRun, folder: RunFolder) -> None:
    """Fail unless the store has a sound copy of each of the folder's artifacts, outside the folder."""
    manifest, artifacts = published(stored), folder.artifacts()
    # A mount can make one folder of the two with no link to show it, but then the manifest is in the run folder.
    is_one_folder = (folder.path / MANIFEST).exists()
    places = (Path(stored.locate(name)).resolve() for name in manifest.files)
    if is_one_folder or any(folder.path.resolve() in place.parents for place in places):
        raise OpsError(f"{folder.path} holds the published files themselves.")
    sent = {
        name: entry.sha256
        for name, entry in (manifest.files | manifest.removed).items()
        if name not in (SUMMARY, REPORT) and not name.startswith("logs/")
    }
    if sent.keys() != artifacts.keys() or not all(is_published_as(folder, artifacts[n], sent[n]) for n in sent):
        raise OpsError(f"{folder.path} does not hold just what was published.")  # as after a rerun, finished or not
    for name in manifest.files:
        for _ in checked_chunks(stored, name, manifest):
            pass


def _remove_weights(stored: StoredRun, dependents: Dependents, dry_run: bool) -> Iterator[str]:
    manifest = published(stored)
    if manifest.staged and not dry_run:
        manifest = finish_commit(stored) or manifest
    there = stored.store.list(stored.key(MODEL))
    listed = [name for name in manifest.files if name.startswith(MODEL) and name.endswith(".safetensors")]
    weights = listed + [name for name in manifest.removed if name.removeprefix(MODEL) in there]
    if not weights:
        return
    model = Path(stored.locate(MODEL))
    if model.is_symlink() or (model.parent / RunFolder(Path()).record).exists():
        raise OpsError(f"{model} is also a folder outside the store, or a run folder's.")
    for name in weights:
        if not (path := Path(stored.locate(name))).is_symlink():  # removing a link leaves its target
            dependents.refuse_if_needed(path)
    if not dry_run:
        manifest.removed |= {name: manifest.files.pop(name) for name in listed}
        _delete(stored, weights, manifest)
    yield from map(stored.locate, weights)


def _delete(stored: StoredRun, names: Sequence[str], manifest: Manifest) -> None:
    """Write the manifest first, so that it never lists a file that is gone, unless it has no room until then."""
    is_written = True
    try:
        stored.store.write(stored.key(MANIFEST), manifest.text())
    except OSError as error:
        if not is_disk_full(error):
            raise
        is_written = False
    for name in names:
        stored.store.delete(stored.key(name))
    if not is_written:
        stored.store.write(stored.key(MANIFEST), manifest.text())
