"""Put a run into the store, so that at every moment the store holds the old run or the new one, whole.

A file that the old manifest lists is never written over. Its new content goes to a staging place, and the manifest that
points there is the commit. Only then is it moved to its name. Any other file goes straight to its name, so the weights
of a first publish are never copied.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trinity_ops.base.files import file_digest
from trinity_ops.records import FORMAT_VERSION
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.records.summary import Summary
from trinity_ops.store import index, live, unpublished
from trinity_ops.store.folder import MissingStore
from trinity_ops.store.known_digests import KnownDigest
from trinity_ops.store.manifest import (
    MANIFEST,
    RECEIPTS,
    STAGING,
    SUMMARY,
    DamagedManifest,
    FileEntry,
    Manifest,
    staged_name,
)
from trinity_ops.store.run_entry import entry_of
from trinity_ops.store.sources import Source
from trinity_ops.store.stored_run import FILES_AT_ONCE, StoredRun

log = logging.getLogger(__name__)

READ_BACK_BYTES = 8 * 2**20  # a larger file in the store is known by its manifest or its receipt, and is not read

# Publishing writes only these parts of a run. Anything else there is the user's.
_OUR_PARTS = (STAGING, "model/", "evaluation/", "training/", "logs/", "config.yaml", "episodes.parquet")

# A file, its text, or a function that makes the file for as long as it is needed.
Content = Path | str | Callable[[], AbstractContextManager[Path]]


def write_run(
    stored: StoredRun, summary: Summary, files: Mapping[str, Content], folder: RunFolder | None = None
) -> None:
    """Store the summary and `files` in place of any earlier record of the run. A retry sends only what is missing.

    `folder` is the run folder, which may know the digests of the files that were sent ahead.
    """
    try:
        old = finish_commit(stored)
    except DamagedManifest as error:  # publishing again is how it is mended
        log.warning("%s. It is replaced", error)
        old = None
    if summary.results:
        unpublished.note_upload(stored)
    sender = _Sender(stored, old.files if old else {}, stored.store.list(stored.key()), folder)
    files = {**files, SUMMARY: summary.model_dump_json(indent=2)}
    pool = ThreadPoolExecutor(FILES_AT_ONCE)
    try:
        sending = {name: pool.submit(sender.send, name, content) for name, content in files.items()}
        pool.shutdown()  # one file's failure does not stop the others, which the retry then need not send
    finally:
        sender.stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
    manifest = Manifest(FORMAT_VERSION, {})
    for name, sent in sending.items():
        place, manifest.files[name] = sent.result()
        if place != name:
            manifest.staged.append(name)

    index.forget(stored.store, stored.benchmark, stored.run)
    stored.store.write(stored.key(MANIFEST), manifest.text())
    _move_into_place(stored, manifest)
    index.record(stored.store, entry_of(summary))
    if summary.results:  # a `broken` record leaves the uploads of a failed publish for its retry
        _remove_leftovers(stored, manifest)
    live.clean_up(live.LiveRecord(stored.store, stored.benchmark, stored.run))


def send_ahead(stored: StoredRun, folder: RunFolder, files: Mapping[str, Path], stop: threading.Event) -> None:
    """Send files that `write_run` will need, until `stop` is set. A run that has or had results is left alone."""

    def require_store() -> None:
        if not stored.store.is_marked():  # files on a bare mount point would never be seen
            raise MissingStore(f"There is no store at {stored.store.locate('')}.")

    def send(name: str) -> None:
        if not stop.is_set():
            require_store()
            known = KnownDigest.of_file(folder, files[name])
            _, entry = sender.send(name, files[name])
            known.remember(entry.sha256)

    require_store()
    if not unpublished.is_unpublished(stored, stored.store.list(stored.key())):
        log.info("Nothing is sent ahead, as %s is published or is a run folder", stored.locate())
        return
    unpublished.note_upload(stored)
    sender = _Sender(stored, {}, stored.store.list(stored.key()), folder, stop)
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        sending = [pool.submit(send, name) for name in files]
    for sent in sending:
        sent.result()


def finish_commit(stored: StoredRun) -> Manifest | None:
    """Move any files that an interrupted publish left staged to their names, and return the manifest."""
    if manifest := stored.manifest():
        _move_into_place(stored, manifest)
    return manifest


def _move_into_place(stored: StoredRun, manifest: Manifest) -> None:
    if not manifest.staged:
        return

    def move(name: str) -> None:
        if (key := stored.key_of(name, manifest)) != stored.key(name):
            stored.store.move(key, stored.key(name))

    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        list(pool.map(move, manifest.staged))
    manifest.staged = []
    stored.store.write(stored.key(MANIFEST), manifest.text())


def _remove_leftovers(stored: StoredRun, manifest: Manifest) -> None:
    there = stored.store.list(stored.key())
    is_the_run_folder = RunFolder(Path()).record.name in there  # as when the run root lies in the store
    for name in sorted(there.keys() - manifest.files.keys()):
        if name.startswith(STAGING if is_the_run_folder else _OUR_PARTS):
            stored.store.delete(stored.key(name))
    stored.store.tidy(stored.key(STAGING if is_the_run_folder else ""))


@dataclass(frozen=True)
class _Sender:
    stored: StoredRun
    published: dict[str, FileEntry]  # the old manifest's files
    sizes: dict[str, int]  # of all that is in the run's place
    folder: RunFolder | None
    stop: threading.Event = field(default_factory=threading.Event)

    def send(self, name: str, content: Content) -> tuple[str, FileEntry]:
        """Make sure that the store has a file's content. Return where in the run it is, and its entry."""
        # The summary is always staged, so one that is at its name was published, even if its manifest is lost.
        place = staged_name(name) if name in self.published or name == SUMMARY else name
        if isinstance(content, str):
            self.stored.store.write(self.stored.key(place), content)
            return place, FileEntry.of(content.encode())
        with nullcontext(content) if isinstance(content, Path) else content() as path:
            size = path.stat().st_size
            candidates = [each for each in dict.fromkeys((name, place)) if self.sizes.get(each) == size]
            digest = self._digest(path) if candidates else None
            for candidate in candidates:
                if digest and self._holds(candidate, name, FileEntry(size, digest)):
                    log.info("%s is already in the store", name)
                    return candidate, FileEntry(size, digest)
            return place, self._upload(name, place, path)

    def _digest(self, path: Path) -> str:
        compute = partial(file_digest, path)
        return KnownDigest.of_file(self.folder, path).recall(compute) if self.folder else compute()

    def _holds(self, place: str, name: str, entry: FileEntry) -> bool:
        store, key = self.stored.store, self.stored.key
        if entry.size <= READ_BACK_BYTES:
            return FileEntry.of(store.read(key(place)) or b"") == entry
        if place in self.published:
            return self.published[place] == entry
        return store.read(key(_receipt(name))) == f"{entry.sha256} {place}".encode()

    def _upload(self, name: str, place: str, path: Path) -> FileEntry:
        store, key = self.stored.store, self.stored.key
        if _receipt(name) in self.sizes:
            store.delete(key(_receipt(name)))
        store.upload(key(place), source := Source(path, self.stop))
        if (entry := source.entry()).size > READ_BACK_BYTES:
            store.write(key(_receipt(name)), f"{entry.sha256} {place}")
        return entry


def _receipt(name: str) -> str:
    """Return the note of a finished upload. It is in the store, as any copy of the run folder may have sent it."""
    return f"{RECEIPTS}{name}.txt"
