"""A file on its way to the store. It is read once, so its checksum is of the very bytes that were sent."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat, takewhile
from pathlib import Path
from typing import TypeVar

from trinity_ops.base.errors import Transient
from trinity_ops.store.manifest import FileEntry

STOP_NOTICED_SECONDS = 0.05
_SMALL_CHUNK_BYTES = 2**21

_Chunk = TypeVar("_Chunk", bytes, memoryview)


def hashing(chunks: Iterable[_Chunk], digest: "hashlib._Hash") -> Iterator[_Chunk]:
    """Yield the chunks, and add each to `digest` on another thread while the caller writes it."""
    with ThreadPoolExecutor(1) as beside:
        for chunk in chunks:
            hashed = beside.submit(digest.update, chunk)
            yield chunk
            hashed.result()


class Source:
    def __init__(self, path: Path, stop: threading.Event | None = None) -> None:
        self.path, self._stop = path, stop
        self._digest, self._bytes_read = hashlib.sha256(), 0

    def chunks(self, buffers: Iterable[bytearray]) -> Iterator[memoryview]:
        """Yield the file's bytes, each time in the next of `buffers`.

        The caller reuses these, because fresh memory costs about as much as hashing it.
        """
        with self.path.open("rb") as file:
            filled = (memoryview(buffer)[: file.readinto(buffer)] for buffer in buffers)
            for chunk in hashing(takewhile(len, filled), self._digest):
                self.raise_if_stopped()
                self._bytes_read += len(chunk)
                yield chunk

    def in_small_chunks(self) -> Iterator[memoryview]:
        """Yield the file's bytes. Each chunk is written over by the next."""
        return self.chunks(repeat(bytearray(_SMALL_CHUNK_BYTES)))

    def raise_if_stopped(self) -> None:
        if self._stop and self._stop.is_set():
            raise Transient(f"The upload of {self.path} was stopped.")

    def entry(self) -> FileEntry:
        """Return the size and the checksum of all that `chunks` has yielded."""
        return FileEntry(self._bytes_read, self._digest.hexdigest())
