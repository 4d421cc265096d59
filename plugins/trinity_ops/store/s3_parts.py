"""Send a large file to S3 in parts.

boto3's own transfer reads each part twice, and cannot abort an upload until every part on its way has an answer.
"""

import io
import math
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, cast

from trinity_ops.store.sources import STOP_NOTICED_SECONDS, Source

PART_BYTES = 8 * 2**20  # larger ones are no faster, and SeaweedFS then refuses to copy the file, for its ETag
PARTS_AT_ONCE = 10
MAX_PARTS = 10_000  # S3's limit


def part_bytes(size: int) -> int:
    return max(PART_BYTES, math.ceil(size / MAX_PARTS))


def upload_in_parts(client: Any, place: dict[str, str], headers: dict[str, str], source: Source) -> None:
    """Upload `source` to the `Bucket` and `Key` in `place`. A failure or a stop aborts the upload at once."""
    size = part_bytes(source.path.stat().st_size)
    wants_checksums = client.meta.config.request_checksum_calculation == "when_supported"
    checksum = {"ChecksumAlgorithm": "CRC32"} if wants_checksums else {}
    upload = place | {"UploadId": client.create_multipart_upload(**place, **headers, **checksum)["UploadId"]}

    def send(number: int, chunk: memoryview) -> dict[str, Any]:
        answer = client.upload_part(**upload, **checksum, PartNumber=number, Body=_Body(chunk))
        proofs = ("ETag", "ChecksumCRC32") if checksum else ("ETag",)
        return {"PartNumber": number} | {name: answer[name] for name in proofs if name in answer}

    pool, parts = ThreadPoolExecutor(PARTS_AT_ONCE), list[Future[dict[str, Any]]]()
    in_use: dict[Future[Any], bytearray] = {}  # by the part that is being sent from each

    def finished_buffer() -> bytearray:
        while not (done := wait(in_use, STOP_NOTICED_SECONDS, FIRST_COMPLETED).done):
            source.raise_if_stopped()
        (part := done.pop()).result()
        return in_use.pop(part)

    def next_buffer() -> bytearray:
        return bytearray(size) if len(in_use) <= PARTS_AT_ONCE else finished_buffer()

    try:
        for number, chunk in enumerate(source.chunks(iter(next_buffer, None)), start=1):
            parts.append(pool.submit(send, number, chunk))
            in_use[parts[-1]] = cast(bytearray, chunk.obj)
        while in_use:
            finished_buffer()
        client.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part.result() for part in parts]})
    except BaseException:
        with suppress(Exception):  # the first failure is the one to report
            client.abort_multipart_upload(**upload)
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Body(io.RawIOBase):
    """A file over a part's bytes. Unlike `BytesIO`, it copies none of them."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def read(self, size: int = -1) -> Any:
        piece = self._data[self._position :][: None if size < 0 else size]
        self._position += len(piece)
        return piece

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}[whence]
        return self._position

    def seekable(self) -> bool:
        return True
