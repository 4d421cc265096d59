"""Digests that one job worked out, kept in the run folder so that a later job need not read the weights again.

A digest holds only while each of its files has the same inode, size, modification time and change time. No program can
set the last of these, so neither a copy nor a file that was rewritten and backdated passes for the original.
"""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trinity_ops.base.files import json_digest, write_atomically
from trinity_ops.records.run_folder import RunFolder

CLOCK_TICK_SECONDS = 2  # of the coarsest file system. Two writes within one tick leave the same times


@dataclass(frozen=True)
class KnownDigest:
    """The place of one digest of some files, as they were when this was made. So make it before reading them."""

    note: Path

    @classmethod
    def of_file(cls, folder: RunFolder, path: Path) -> "KnownDigest":
        return cls._of(folder, "file", [path])

    @classmethod
    def of_weights(cls, folder: RunFolder, model: Path) -> "KnownDigest":
        return cls._of(folder, "weights", sorted(model.glob("*.safetensors*")))  # with their index

    @classmethod
    def _of(cls, folder: RunFolder, kind: str, paths: Iterable[Path]) -> "KnownDigest":
        states = {path.name: path.stat() for path in paths}
        stamps = {name: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states.items()}
        return cls(folder.path / ".digests" / json_digest([kind, stamps]))

    def recall(self, otherwise: Callable[[], str]) -> str:
        with suppress(OSError, ValueError):
            if re.fullmatch(r"[0-9a-f]{64}", digest := self.note.read_text()):
                return digest
        return otherwise()

    def remember(self, digest: str) -> None:
        write_atomically(self.note, digest)


def wait_until_changes_show(paths: Iterable[Path]) -> None:
    """Wait until a further write would change these files' times. Only then may their digests be remembered."""
    age = time.time() - max((path.stat().st_ctime for path in paths), default=0)
    time.sleep(min(max(CLOCK_TICK_SECONDS - age, 0), CLOCK_TICK_SECONDS))
