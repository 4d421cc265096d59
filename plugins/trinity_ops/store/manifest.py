"""`manifest.json`: each file of a published run, with its size and checksum."""

import hashlib
from pathlib import PurePosixPath

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.records import FORMAT_VERSION

MANIFEST, SUMMARY, REPORT = "manifest.json", "summary.json", "report.html"
METRICS, MODEL, LOGS = "training/metrics.json", "model/", "logs/"
STAGING = "_staging/"  # within a run, while it is being published
RECEIPTS = f"{STAGING}receipts/"


class DamagedManifest(OpsError):
    """There is no telling which files the run has."""


def staged_name(name: str) -> str:
    return f"{STAGING}files/{name}"


class FileEntry(msgspec.Struct):
    size: int
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> "FileEntry":
        return cls(len(data), hashlib.sha256(data).hexdigest())


class Manifest(msgspec.Struct):
    format_version: int
    files: dict[str, FileEntry]
    removed: dict[str, FileEntry] = {}  # by retention
    staged: list[str] = []  # files that may not have been moved from `staged_name` to their names yet

    def text(self) -> str:
        fields = msgspec.to_builtins(self)
        if not self.staged:
            del fields["staged"]
        return msgspec.json.format(msgspec.json.encode(fields, order="deterministic")).decode()


def parse_manifest(data: bytes, where: str) -> Manifest:
    try:
        fields = msgspec.json.decode(data)
        if fields["format_version"] > FORMAT_VERSION:
            raise OpsError(f"{where} was written by a newer trinity-ops. Upgrade this one to read it.")
        manifest = msgspec.convert(fields, Manifest)
    except (msgspec.MsgspecError, KeyError, TypeError, RecursionError) as error:
        raise DamagedManifest(f"{where} is damaged: {error}") from error
    for name in (*manifest.files, *manifest.removed, *manifest.staged):
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise DamagedManifest(f"{where} names a file outside its run: {name!r}.")
    return manifest
