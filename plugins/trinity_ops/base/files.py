"""Writing files so that a crash leaves no half of one, and identifying them by content."""

import fcntl
import glob
import hashlib
import json
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

_IN_USE = "in-use"


def absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def partial_path(path: Path) -> Path:
    """Return a hidden sibling to build `path` in. It is on the same file system, so renaming it is atomic."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder for the caller to fill and rename to `path`. It is removed if that does not happen."""
    # One whose lock is free was left by a killed process.
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), (left / _IN_USE).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(left)
    (partial := partial_path(path)).mkdir(parents=True)
    try:
        with (partial / _IN_USE).open("w") as lock:
            with suppress(OSError):  # storage without locks only keeps its leftovers
                fcntl.flock(lock, fcntl.LOCK_EX)
            (made := partial / "unfinished").mkdir()
            yield made
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a hidden file to write. It replaces `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with atomic_file(path) as made:
        made.write_text(text, encoding="utf-8")


def new_numbered_folder(archive: Path) -> Path:
    numbers = [int(old.name) for old in archive.glob("*") if old.name.isdecimal()]
    for number in count(max(numbers, default=0) + 1):
        with suppress(FileExistsError):  # another thread or node took it
            (folder := archive / str(number)).mkdir(parents=True)
            break
    return folder


def set_aside(paths: Iterable[Path], archive: Path) -> Path | None:
    """Move those of `paths` that exist to the next numbered folder in `archive`, and return that folder."""
    present = [path for path in paths if path.exists()]
    if not present:
        return None
    target = new_numbered_folder(archive)
    for path in present:
        path.rename(target / path.name)
    return target


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
