"""Where runs are published: a folder, or a prefix in an S3 bucket."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import absolute
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.s3 import S3Store
from trinity_ops.store.s3_clients import default_s3_client
from trinity_ops.store.sources import Source


class Store(Protocol):
    def locate(self, key: str) -> str:
        """Return the path or URL of `key`, to show to people."""

    def check(self) -> None:
        """Fail now if publishing would. A new store is made."""

    def is_marked(self) -> bool:
        """Whether `check` has passed on this very storage, which is not so of an unmounted share's mount point."""

    def upload(self, key: str, source: Source) -> None: ...

    def write(self, key: str, text: str) -> None: ...

    def read(self, key: str) -> bytes | None: ...

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Yield the file's bytes from `start`, which must be within it, up to `stop` or else to its end."""

    def size(self, key: str) -> int | None: ...

    def list(self, folder: str) -> dict[str, int]:
        """Return the size of each file at any depth, by its name within `folder`."""

    def folders(self, folder: str) -> set[str]:
        """Return the names of the folders directly in `folder`. A missing store is an error."""

    def move(self, key: str, target: str) -> None:
        """Give a file another name, within the store. The target changes at once, and before the source goes."""

    def delete(self, key: str) -> None: ...

    def tidy(self, folder: str) -> None:
        """Remove what `list` does not show: empty folders, and the half-written files of killed writers."""


def open_store(url: str, s3_client: Callable[[], Any] | None = None) -> Store:
    """Open a folder or a bucket.

    `s3_client` makes a boto3 client. By default it takes this machine's own AWS settings.
    """
    if url.startswith("s3://"):
        return S3Store(url, (s3_client or default_s3_client)())
    if "://" in url:
        raise OpsError(f"The store {url!r} is neither a folder nor an s3://bucket/prefix URL.")
    return FolderStore(absolute(url))


def copy_file(store: Store, key: str, target: Path) -> None:
    """Copy a file that has no manifest to be checked against."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        file.writelines(store.stream(key))
