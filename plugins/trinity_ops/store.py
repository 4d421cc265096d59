"""Where runs are published: a folder, or a prefix in an S3 bucket."""

import mimetypes
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from trinity_ops.errors import OpsError, Transient
from trinity_ops.files import absolute, file_in_making, write_atomically

CHUNK_BYTES = 8 * 2**20
CHUNKS_AT_ONCE = 10  # as boto3 has both. One connection to S3 carries only a part of what a network can


class Store(Protocol):
    def locate(self, key: str) -> str:
        """The path or URL of `key`, to show to people."""

    def check(self) -> None:
        """Fail now if publishing would."""

    def upload(self, key: str, source: Path) -> None: ...

    def write(self, key: str, text: str) -> None: ...

    def read(self, key: str) -> bytes | None: ...

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        """Its bytes from `start`, which must be within it."""

    def download(self, key: str, target: Path) -> None: ...

    def size(self, key: str) -> int | None: ...

    def list(self, folder: str) -> dict[str, int]:
        """The size of each file at any depth, by its name within `folder`."""

    def folders(self, folder: str) -> set[str]:
        """The names of the folders directly in `folder`."""

    def delete(self, key: str) -> None: ...


def open_store(url: str, s3_client: Callable[[], Any] | None = None) -> Store:
    """`s3_client` makes a boto3 client. By default it takes this machine's own AWS settings."""
    if url.startswith("s3://"):
        return S3Store(url, (s3_client or _default_s3_client)())
    if "://" in url:
        raise OpsError(f"The store {url!r} is neither a folder nor an s3://bucket/prefix URL.")
    return FolderStore(absolute(url))


def _default_s3_client() -> Any:
    import boto3
    from botocore.config import Config

    # Four files go at once, each in up to ten parts.
    return boto3.client("s3", config=Config(retries={"mode": "standard", "max_attempts": 5}, max_pool_connections=40))


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def locate(self, key: str) -> str:
        return str(self._root / key)

    def check(self) -> None:
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._root).close()
        except OSError as error:
            raise OpsError(f"Cannot write to the store {self._root}: {error.strerror}.") from error

    def upload(self, key: str, source: Path) -> None:
        with file_in_making(self._root / key) as made:
            shutil.copyfile(source, made)

    def write(self, key: str, text: str) -> None:
        write_atomically(self._root / key, text)

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        with (self._root / key).open("rb") as file:
            file.seek(start)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def download(self, key: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self._root / key, target)

    def size(self, key: str) -> int | None:
        return (self._root / key).stat().st_size if (self._root / key).is_file() else None

    def list(self, folder: str) -> dict[str, int]:
        sizes = {}
        for path in (self._root / folder).rglob("[!.]*"):
            with suppress(FileNotFoundError):  # another process removed it meanwhile
                if not path.is_dir():
                    sizes[str(path.relative_to(self._root / folder))] = path.stat().st_size
        return sizes

    def folders(self, folder: str) -> set[str]:
        return set(next(os.walk(self._root / folder), ("", [], []))[1])

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)


class S3Store:
    _PROBE = ".write-check"

    def __init__(self, url: str, client: Any) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._client = client

    def locate(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def check(self) -> None:
        self.write(self._PROBE, "")
        self.delete(self._PROBE)

    def upload(self, key: str, source: Path) -> None:
        with self._explained("upload", key):
            self._client.upload_file(str(source), **self._object(key), ExtraArgs=_content_type(key))

    def write(self, key: str, text: str) -> None:
        with self._explained("write", key):
            self._client.put_object(**self._object(key), Body=text.encode(), **_content_type(key))

    def read(self, key: str) -> bytes | None:
        with self._explained("read", key):
            try:
                return bytes(self._client.get_object(**self._object(key))["Body"].read())
            except self._client.exceptions.NoSuchKey:
                return None

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        def get(span: str | None) -> Any:
            return self._client.get_object(**self._object(key), **{"Range": f"bytes={span}"} if span else {})

        def chunk(first: int) -> bytes:
            return bytes(get(f"{first}-{first + CHUNK_BYTES - 1}")["Body"].read())

        with self._explained("read", key), ThreadPoolExecutor(CHUNKS_AT_ONCE) as pool:
            opening = get(f"{start}-" if start else None)  # tells the size. An empty file has no range to ask for
            later = range(start + CHUNK_BYTES, start + opening["ContentLength"], CHUNK_BYTES)
            requests = (pool.submit(chunk, first) for first in later)
            coming = deque(islice(requests, CHUNKS_AT_ONCE))
            with closing(opening["Body"]) as body:
                yield body.read(CHUNK_BYTES)
            while coming:
                yield coming.popleft().result()
                coming.extend(islice(requests, 1))

    def download(self, key: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._explained("download", key):
            self._client.download_file(**self._object(key), Filename=str(target))

    def size(self, key: str) -> int | None:
        with self._explained("read", key):
            found = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + key, MaxKeys=1)
        return next((each["Size"] for each in found.get("Contents", ()) if each["Key"] == self._prefix + key), None)

    def list(self, folder: str) -> dict[str, int]:
        return {name: entry["Size"] for name, entry in self._listing(folder, "Contents", "Key")}

    def folders(self, folder: str) -> set[str]:
        return {name.rstrip("/") for name, _ in self._listing(folder, "CommonPrefixes", "Prefix", Delimiter="/")}

    def _listing(self, folder: str, part: str, name: str, **more: str) -> Iterator[tuple[str, Any]]:
        prefix = self._prefix + (f"{folder.rstrip('/')}/" if folder else "")
        with self._explained("list", folder):
            request = {"Bucket": self._bucket, "Prefix": prefix, **more}
            while page := self._client.list_objects_v2(**request):
                yield from ((entry[name].removeprefix(prefix), entry) for entry in page.get(part, ()))
                if not page["IsTruncated"]:
                    return
                request["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, key: str) -> None:
        with self._explained("delete", key):
            self._client.delete_object(**self._object(key))

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            lasting = re.search(
                "AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|NoSuchBucket|credentials", str(error)
            )
            raise (OpsError if lasting else Transient)(
                f"Cannot {action} {self.locate(key)}: {error}. Check the bucket, the endpoint and the credentials."
            ) from error


def _content_type(key: str) -> dict[str, str]:
    """So that a browser shows the report instead of downloading it."""
    return {"ContentType": mimetypes.guess_type(key)[0] or "application/octet-stream"}
