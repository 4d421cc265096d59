"""Copy a published run's files to this machine, checked against the manifest, and going on where a copy stopped."""

import fcntl
import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import file_digest, partial_path, write_atomically
from trinity_ops.store.manifest import MANIFEST, FileEntry, Manifest, parse_manifest
from trinity_ops.store.sources import hashing
from trinity_ops.store.stored_run import FILES_AT_ONCE, StoredRun

log = logging.getLogger(__name__)

QUIET_BYTES = 10**7  # less than this is over before a word about it could help


def published(stored: StoredRun) -> Manifest:
    if (manifest := stored.manifest()) is None:
        raise OpsError(f"There is no published run at {stored.locate()}.")
    return manifest


def download(stored: StoredRun, out: Path, patterns: Sequence[str] = ()) -> list[str]:
    """Copy the files or folders that `patterns` name, and return the names of the files that are now in `out`."""
    manifest = published(stored)

    def matching(names: dict[str, FileEntry], pattern: str) -> list[str]:
        return [name for name in names if fnmatchcase(name, pattern) or name.startswith(f"{pattern.rstrip('/')}/")]

    wanted: dict[str, FileEntry] = {}
    for pattern in patterns or ["*"]:
        if gone := matching(manifest.removed, pattern):
            if patterns and pattern != "*":
                raise OpsError(f"Retention removed {gone[0]} from {stored}.")
            log.warning("Retention removed %s from this run", ", ".join(gone))
        if not (names := matching(manifest.files, pattern)):
            raise OpsError(f"{stored} has no {pattern}. It has: {', '.join(manifest.files)}.")
        wanted |= {name: manifest.files[name] for name in names}
    if not patterns:
        _refuse_another_manifest(out / MANIFEST, manifest)
    if (size := sum(entry.size for entry in wanted.values())) > QUIET_BYTES:
        log.info("Downloading %.0f MB of %s", size / 1e6, stored)
    pool = ThreadPoolExecutor(FILES_AT_ONCE)
    try:
        list(pool.map(lambda name: _fetch(stored, name, manifest, out / name), wanted))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if not patterns:
        with _locked(out / MANIFEST):
            _refuse_another_manifest(out / MANIFEST, manifest)
            write_atomically(out / MANIFEST, Manifest(manifest.format_version, manifest.files, manifest.removed).text())
    return list(wanted)


def checked_chunks(stored: StoredRun, name: str, manifest: Manifest, start: int = 0) -> Iterator[bytes]:
    """Yield a file's bytes from `start`. The last chunk comes only if the whole file matches its checksum.

    So no reader gets all of a damaged file, not even by resuming. That takes reading the bytes before `start` too.
    """
    entry, digest = manifest.files[name], hashlib.sha256()
    seen, held = 0, b""
    for chunk in stored.store.stream(stored.key_of(name, manifest)):
        if seen + len(chunk) > entry.size:  # or the reader would have all that it expects before the check
            raise _mismatch(stored, name)
        if held:
            yield held
        digest.update(chunk)
        held = chunk[max(start - seen, 0) :]
        seen += len(chunk)
    if digest.hexdigest() != entry.sha256:
        raise _mismatch(stored, name)
    yield held


def _refuse_another_manifest(path: Path, manifest: Manifest) -> None:
    """Fail if there is a file at `path`, unless it is this run's manifest, from before or after retention."""
    if not path.exists():
        return
    with suppress(OpsError):
        there = parse_manifest(path.read_bytes(), str(path))
        if there.files | there.removed == manifest.files | manifest.removed:
            return
    raise _in_the_way(path, MANIFEST)


@contextmanager
def _locked(target: Path) -> Iterator[bool]:
    """Wait until no other download writes `target`. Yield False on storage that has no locks."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path = target.with_name(f".{target.name}.lock")
    while True:
        with path.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:
                break
            try:
                is_current = os.path.samestat(path.stat(), os.fstat(lock.fileno()))
            except OSError:  # the last holder removed it
                continue
            if is_current:
                try:
                    yield True
                finally:
                    path.unlink(missing_ok=True)
                return
    path.unlink(missing_ok=True)
    yield False


def _fetch(stored: StoredRun, name: str, manifest: Manifest, target: Path) -> None:
    entry = manifest.files[name]
    if _is_there(target, name, entry):
        return
    with _locked(target) as is_alone:
        if not _is_there(target, name, entry):  # another download may have brought it meanwhile
            resumable = target.with_name(f".{target.name}.{entry.sha256[:8]}.partial")
            partial = resumable if is_alone else partial_path(target)
            _complete(stored, name, manifest, partial)
            partial.replace(target)


def _is_there(target: Path, name: str, entry: FileEntry) -> bool:
    if not target.exists():
        return False
    if target.stat().st_size != entry.size or file_digest(target) != entry.sha256:
        raise _in_the_way(target, name)
    return True


def _complete(stored: StoredRun, name: str, manifest: Manifest, partial: Path) -> None:
    entry, key = manifest.files[name], stored.key_of(name, manifest)
    with partial.open("a+b") as file:
        file.seek(0)
        digest, had = hashlib.file_digest(file, "sha256"), file.tell()
        if had:
            log.info("Resuming %s after %.1f MB", name, had / 1e6)
        if had < entry.size:
            file.writelines(hashing(stored.store.stream(key, had), digest))
    if digest.hexdigest() == entry.sha256:
        return
    partial.unlink()
    if not had:
        raise _mismatch(stored, name)
    _complete(stored, name, manifest, partial)  # the damage may have been in the part that we had


def _in_the_way(target: Path, name: str) -> OpsError:
    return OpsError(f"{target} exists and is not this run's {name}. Remove it, or choose another folder.")


def _mismatch(stored: StoredRun, name: str) -> OpsError:
    return OpsError(f"{stored.locate(name)} does not match the checksum in its manifest.")
