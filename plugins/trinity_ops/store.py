"""Where runs are published: a folder, or a prefix in an S3 bucket."""

import mimetypes
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from trinity_ops.errors import OpsError
from trinity_ops.files import partial_path, write_atomically


class Store(Protocol):
    def locate(self, key: str) -> str:
        """The path or URL of `key`, to show to people."""

    def check(self) -> None:
        """Fail now if publishing would."""

    def upload(self, key: str, source: Path) -> None: ...

    def write(self, key: str, text: str) -> None: ...

    def read(self, key: str) -> bytes | None: ...

    def delete(self, key: str) -> None: ...


def open_store(url: str, s3_client: Callable[[], Any] | None = None) -> Store:
    """`s3_client` makes a boto3 client. By default it takes this machine's own AWS settings."""
    if url.startswith("s3://"):
        return S3Store(url, (s3_client or _default_s3_client)())
    if "://" in url:
        raise OpsError(f"The store {url!r} is neither a folder nor an s3://bucket/prefix URL.")
    return FolderStore(Path(url).expanduser().absolute())


def _default_s3_client() -> Any:
    import boto3
    from botocore.config import Config

    # Publishing sends four files at once, each in up to ten parts.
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
        target = self._root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_path(target)
        try:
            shutil.copyfile(source, partial).replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def write(self, key: str, text: str) -> None:
        write_atomically(self._root / key, text)

    def read(self, key: str) -> bytes | None:
        path = self._root / key
        return path.read_bytes() if path.exists() else None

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
            raise OpsError(
                f"Cannot {action} {self.locate(key)}: {error}. Check the bucket, the endpoint and the credentials."
            ) from error


def _content_type(key: str) -> dict[str, str]:
    """So that a browser shows the report instead of downloading it."""
    return {"ContentType": mimetypes.guess_type(key)[0] or "application/octet-stream"}
