"""Ranges, and the checksum that no range gets around. test_in_airflow.py has downloads in a browser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.nights import publish_night
from trinity_ops.base.errors import OpsError
from trinity_ops.store.download import checked_chunks
from trinity_ops.web.downloads import requested_range

NAME = "model/model.safetensors"
NUMBERS = st.integers(0, 12)


@pytest.fixture
def stored(store, tmp_path):
    return publish_night(store, tmp_path / "runs", 0)


@given(NUMBERS, NUMBERS, NUMBERS)
def test_a_range_is_a_slice(size, first, more):
    data = list(range(size))
    assert list(requested_range(f"bytes={first}-{first + more}", size)) == data[first : first + more + 1]
    assert list(requested_range(f"bytes={first}-", size)) == data[first:]
    assert list(requested_range(f"bytes=-{more}", size)) == (data[-more:] if more else [])


@pytest.mark.parametrize("header", ["", "bytes=-", "bytes=5-2", "bytes=0-1,4-5", "rows=0-1", f"bytes={'9' * 5000}-"])
def test_any_other_header_gets_the_whole_file(header):
    assert requested_range(header, 10) is None


def test_ranges_and_their_conditions(client, stored):
    url, data = f"/runs/{stored}/files/{NAME}", stored.store.read(stored.key(NAME))
    headers = client.head(url).headers
    assert int(headers["content-length"]) == len(data)
    resumed = client.get(url, headers={"Range": "bytes=10-", "If-Range": headers["etag"]})
    assert resumed.content == data[10:] and resumed.headers["content-range"] == f"bytes 10-{len(data) - 1}/{len(data)}"
    assert client.get(url, headers={"Range": "bytes=2-9"}).content == data[2:10]
    assert client.get(url, headers={"Range": "bytes=10-", "If-Range": '"another"'}).content == data
    assert client.get(url, headers={"Range": f"bytes={len(data)}-"}).status_code == 416


@pytest.mark.parametrize("start", [0, 5, 1000])
def test_a_damaged_file_never_gives_as_many_bytes_as_a_sound_one(stored, tmp_path, monkeypatch, start):
    manifest, data = stored.manifest(), stored.store.read(stored.key(NAME))
    for chunk_bytes in (100, len(data)):
        monkeypatch.setattr("trinity_ops.store.folder.CHUNK_BYTES", chunk_bytes)
        (file := tmp_path / "store" / stored.key(NAME)).write_bytes(data)
        assert b"".join(checked_chunks(stored, NAME, manifest, start)) == data[start:]
        for damaged in (b"!" + data[1:], data[:-1], data + bytes(500)):
            file.write_bytes(damaged)
            received = []
            with pytest.raises(OpsError, match="does not match the checksum"):
                received.extend(checked_chunks(stored, NAME, manifest, start))
            assert sum(map(len, received)) < len(data) - start
