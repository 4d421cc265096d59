"""Episode tables on this machine's disk: for this user alone, within a size, and shared by all of their processes.

A table appears whole or not at all, and never changes. A reader holds it open, so removing it harms no one.
"""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from trinity_ops.base.errors import OpsError

MAX_BYTES = 4 * 10**9  # about ten nights of half a million episodes
MAX_IDLE_SECONDS = 7 * 24 * 3600  # so that a deleted run's text does not stay for good
SMALL, LARGE = "small", "large"  # the lanes, so that a small table never waits for a large one


class TableCache:
    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir(), f"trinity-ops-episodes-{os.getuid()}")
        self.folder.mkdir(mode=0o700, exist_ok=True)
        found = self.folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise OpsError(f"{self.folder} is not a folder for this user alone. Remove it, or set TMPDIR.")

    def has(self, key: str) -> bool:
        return self._path(key).exists()

    def open(self, key: str) -> BinaryIO | None:
        """Open a table, if it is there, and mark it as used."""
        try:
            file = self._path(key).open("rb")
        except FileNotFoundError:
            return None
        os.utime(file.fileno())
        return file

    def fill(self, key: str, make: Callable[[Path], Path], lane: str, spare: Collection[str] = ()) -> BinaryIO:
        """Open a table. Unless it is there, `make` writes it in the folder that it is given.

        The tables of one `lane` are made one at a time, which bounds the memory and the disk that making them takes.
        Those in `spare` are needed together with this one.
        """
        if file := self.open(key):
            return file
        with (self.folder / f"{lane}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if file := self.open(key):  # another process made it meanwhile
                return file
            scratch = self.folder / lane
            shutil.rmtree(scratch, ignore_errors=True)  # a killed process left it
            scratch.mkdir()
            try:
                file = (made := make(scratch)).open("rb")
                os.fsync(file.fileno())
                made.replace(self._path(key))
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        self._evict({self._path(each) for each in (key, *spare)})
        return file

    def discard(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.cached"

    def _evict(self, spared: Collection[Path]) -> None:
        """Remove the tables that were used longest ago, until the rest fit."""
        tables = {}
        for path in self.folder.glob("*.cached"):
            with suppress(FileNotFoundError):
                tables[path] = path.stat()
        size = sum(each.st_size for each in tables.values())
        for path, found in sorted(tables.items(), key=lambda table: table[1].st_mtime):
            if path not in spared and (size > MAX_BYTES or time.time() - found.st_mtime > MAX_IDLE_SECONDS):
                path.unlink(missing_ok=True)
                size -= found.st_size
