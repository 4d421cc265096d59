"""A run's files, served so that a browser can resume one, and never takes a broken one for complete."""

import re
from collections.abc import Generator, Iterator
from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response, StreamingResponse
from starlette.background import BackgroundTask

from trinity_ops.store.download import checked_chunks, published
from trinity_ops.store.manifest import MANIFEST
from trinity_ops.web.pages import HEADERS, LoggedIn

_ONE_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.IGNORECASE)

router = APIRouter()


@router.api_route("/runs/{benchmark}/{run}/files/{name:path}", methods=["GET", "HEAD"])
def artifact(request: Request, visitor: LoggedIn, benchmark: str, run: str, name: str) -> Response:
    stored, _ = visitor.open(benchmark, run)
    manifest = published(stored)
    file_name = quote(PurePosixPath(name).name)
    headers = HEADERS | {"Content-Disposition": f"attachment; filename*=utf-8''{file_name}"}
    if name == MANIFEST:
        return Response(manifest.text(), headers=headers, media_type="application/json")
    if (entry := manifest.files.get(name)) is None:  # so no path can lead outside the run
        raise HTTPException(404, "The run has no such file.")
    headers |= {
        "Content-Type": "application/octet-stream",
        "Content-Encoding": "identity",  # or Airflow would gzip it, slowly, and drop its length
        "ETag": f'"{entry.sha256}"',  # without one, Chromium keeps a download that is too short
        "Accept-Ranges": "bytes",
    }
    is_same_file = request.headers.get("if-range", headers["ETag"]) == headers["ETag"]
    wanted = requested_range(request.headers.get("range", ""), entry.size) if is_same_file else None
    if wanted is None:
        status, wanted = 200, range(entry.size)
    elif wanted:
        status, headers["Content-Range"] = 206, f"bytes {wanted.start}-{wanted.stop - 1}/{entry.size}"
    else:
        return Response(status_code=416, headers=HEADERS | {"Content-Range": f"bytes */{entry.size}"})
    headers["Content-Length"] = str(len(wanted))
    if request.method == "HEAD":
        return Response(status_code=status, headers=headers)
    if wanted.stop == entry.size:  # however a client gets the rest, its last byte depends on the checksum
        chunks = checked_chunks(stored, name, manifest, wanted.start)
    else:
        chunks = stored.store.stream(stored.key_of(name, manifest), wanted.start, wanted.stop)
    # The first chunk comes before the headers, so that a missing file or a damaged small one gets an error page.
    body = _after(next(chunks, b""), chunks)
    return StreamingResponse(body, status, headers, background=BackgroundTask(body.close))


def requested_range(header: str, size: int) -> range | None:
    """Return the bytes that a Range header asks for, which are none if they lie past the end.

    Return None for the whole file, which HTTP allows as the answer to several ranges or to a malformed one.
    """
    if not (match := _ONE_RANGE.fullmatch(header)) or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


def _after(first: bytes, rest: Iterator[bytes]) -> Generator[bytes]:
    """Yield all chunks. Closing it, as when the user cancels, also ends the reading from the store."""
    yield first
    yield from rest
