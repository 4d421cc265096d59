import os
import random

import pytest

from trinity_ops.store import s3, s3_parts
from trinity_ops.store.backends import open_store
from trinity_ops.store.manifest import FileEntry
from trinity_ops.store.sources import Source

SMALLEST_PART = 5 * 2**20


def test_any_file_fits_the_limit_on_parts():
    chance = random.Random(0)
    for size in (chance.randrange(2 ** chance.randrange(1, 43)) for _ in range(1000)):
        assert s3_parts.part_bytes(size) >= SMALLEST_PART
        assert s3_parts.part_bytes(size) * s3_parts.MAX_PARTS >= size


@pytest.mark.stack
@pytest.mark.parametrize(
    ("size", "scheme", "checksums"),
    [
        (4 * SMALLEST_PART + 1, "http", "when_required"),
        (2 * SMALLEST_PART, "http", "when_supported"),
        (2 * SMALLEST_PART + 1, "https", "when_supported"),
    ],
)
def test_parts_arrive_whole_from_reused_buffers(seaweed, tmp_path, monkeypatch, size, scheme, checksums):
    monkeypatch.setattr(s3_parts, "PARTS_AT_ONCE", 2)
    for module in (s3, s3_parts):
        monkeypatch.setattr(module, "PART_BYTES", SMALLEST_PART)
    settings = {"AWS_REQUEST_CHECKSUM_CALCULATION": checksums, "AWS_CA_BUNDLE": str(seaweed.certificate)}
    settings["AWS_ENDPOINT_URL"] = seaweed.https_url if scheme == "https" else seaweed.url
    for name, value in (seaweed.environment | settings).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "file").write_bytes(data := os.urandom(size))
    open_store(f"s3://{seaweed.bucket}/parts").upload(str(size), source := Source(tmp_path / "file"))
    assert source.entry() == FileEntry.of(data) == FileEntry.of(seaweed.read(f"parts/{size}"))
