"""A store in a folder."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.files import atomic_file, write_atomically
from trinity_ops.store.sources import Source

CHUNK_BYTES = 8 * 2**20
MARKER = ".trinity-ops-store"


class MissingStore(Transient):
    """The store's folder is not there, which must not pass for a store with no runs."""


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def locate(self, key: str) -> str:
        return str(self._root / key)

    def check(self) -> None:
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._root).close()
            self.folders("")
            if not self.is_marked():
                (self._root / MARKER).touch()
        except OSError as error:
            raise OpsError(f"Cannot write to the store {self._root}, or list it: {error.strerror}.") from error

    def is_marked(self) -> bool:
        return (self._root / MARKER).exists()

    def upload(self, key: str, source: Source) -> None:
        with atomic_file(self._root / key) as made, made.open("wb") as file:
            file.writelines(source.in_small_chunks())

    def write(self, key: str, text: str) -> None:
        write_atomically(self._root / key, text)

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        with (self._root / key).open("rb") as file:
            file.seek(start)
            while chunk := file.read(CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - file.tell())):
                yield chunk

    def size(self, key: str) -> int | None:
        return (self._root / key).stat().st_size if (self._root / key).is_file() else None

    def list(self, folder: str) -> dict[str, int]:
        sizes = {}
        for parent, _, names in os.walk(self._root / folder, onerror=_raise_unless_absent):
            for path in (Path(parent, name) for name in names if not name.startswith(".")):
                with suppress(FileNotFoundError):  # another process removed it meanwhile
                    sizes[str(path.relative_to(self._root / folder))] = path.stat().st_size
        return sizes

    def folders(self, folder: str) -> set[str]:
        path = self._root / folder
        if not self._root.is_dir():
            raise MissingStore(f"There is no store at {self._root}. Either nothing has run yet, or it is not mounted.")
        if path.is_symlink():
            path.stat()  # a link to a share that is not mounted is not an empty folder
        _, names, _ = next(os.walk(path, onerror=_raise_unless_absent), ("", list[str](), None))
        return set(names)

    def move(self, key: str, target: str) -> None:
        (self._root / target).parent.mkdir(parents=True, exist_ok=True)
        (self._root / key).replace(self._root / target)

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def tidy(self, folder: str) -> None:
        for parent, _, _ in os.walk(self._root / folder, topdown=False):
            for half_written in Path(parent).glob(f".*.{'[0-9a-f]' * 8}.partial"):
                half_written.unlink(missing_ok=True)
            with suppress(OSError):  # it is not empty
                Path(parent).rmdir()


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
