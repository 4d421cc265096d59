"""A store under a prefix of an S3 bucket."""

import mimetypes
import re
import secrets
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.store.s3_clients import GOOGLE_CLOUD_STORAGE, is_hosted_by
from trinity_ops.store.s3_parts import PART_BYTES, upload_in_parts
from trinity_ops.store.sources import Source

CHUNK_BYTES = 8 * 2**20
CHUNKS_AT_ONCE = 10  # as boto3 has both. One connection to S3 carries only a part of what a network can


_LASTING = re.compile(
    r"AccessDenied|Forbidden|InvalidAccessKeyId|SignatureDoesNotMatch|NoSuchBucket|credentials|\bsso\b|SSO Token"
    "|CERTIFICATE_VERIFY_FAILED|NotImplemented|InvalidArgument|AuthorizationHeaderMalformed"
)


class S3Store:
    def __init__(self, url: str, client: Any) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._client = client

    def locate(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def check(self) -> None:
        probe = f".check-{secrets.token_hex(8)}"  # of its own, as several runs start at the same minute
        self.write(probe, probe)
        try:
            self.folders("")
            if self.read(probe) != probe.encode():
                raise OpsError(f"{self.locate(probe)} was written, but does not read back. Check the endpoint.")
        finally:
            self.delete(probe)
        self.read(probe)  # some policies make a missing file look forbidden, and publishing asks for many

    def is_marked(self) -> bool:
        return True  # a bucket that is not there fails every request

    def upload(self, key: str, source: Source) -> None:
        with self._explained("upload", key):
            if source.path.stat().st_size > PART_BYTES:
                upload_in_parts(self._client, self._object(key), _content_type(key), source)
            else:
                body = b"".join(map(bytes, source.in_small_chunks()))
                self._client.put_object(**self._object(key), Body=body, **_content_type(key))

    def write(self, key: str, text: str) -> None:
        with self._explained("write", key):
            self._client.put_object(**self._object(key), Body=text.encode(), **_content_type(key))

    def read(self, key: str) -> bytes | None:
        with self._explained("read", key):
            try:
                return bytes(self._client.get_object(**self._object(key))["Body"].read())
            except self._client.exceptions.NoSuchKey:
                return None

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        def get(span: str | None) -> Any:
            return self._client.get_object(**self._object(key), **{"Range": f"bytes={span}"} if span else {})

        def chunk(first: int) -> bytes:
            return bytes(get(f"{first}-{min(first + CHUNK_BYTES, end) - 1}")["Body"].read())

        with self._explained("read", key), ThreadPoolExecutor(CHUNKS_AT_ONCE) as pool:
            last = "" if stop is None else stop - 1
            opening = get(f"{start}-{last}" if start or stop else None)  # an empty file has no range to ask for
            end = start + opening["ContentLength"]
            later = range(start + CHUNK_BYTES, end, CHUNK_BYTES)
            requests = (pool.submit(chunk, first) for first in later)
            coming = deque(islice(requests, CHUNKS_AT_ONCE))
            with closing(opening["Body"]) as body:
                yield body.read(CHUNK_BYTES)
            while coming:
                yield coming.popleft().result()
                coming.extend(islice(requests, 1))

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
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, **more
            ):
                yield from ((entry[name].removeprefix(prefix), entry) for entry in page.get(part, ()))

    def move(self, key: str, target: str) -> None:
        with self._explained("move", key):  # the server copies, in parts if the file is large
            headers = _content_type(target) | {"MetadataDirective": "REPLACE"}
            if is_hosted_by(GOOGLE_CLOUD_STORAGE, self._client):  # it copies any size at once, and no parts
                self._client.copy_object(CopySource=self._object(key), **self._object(target), **headers)
            else:
                self._client.copy(self._object(key), **self._object(target), ExtraArgs=headers)
        self.delete(key)

    def tidy(self, folder: str) -> None:
        """Do nothing: a bucket has no folders, and its lifecycle rules end the uploads of killed writers."""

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
            raise (OpsError if _LASTING.search(str(error)) else Transient)(
                f"Cannot {action} {self.locate(key)}: {error}. Check the bucket, the endpoint and the credentials."
            ) from error


def _content_type(key: str) -> dict[str, str]:
    """Return the content type, so that a browser shows the report instead of downloading it."""
    return {"ContentType": mimetypes.guess_type(key)[0] or "application/octet-stream"}
