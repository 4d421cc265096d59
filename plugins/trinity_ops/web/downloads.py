"""A run's files."""

from itertools import chain
from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response, StreamingResponse

from trinity_ops.store.download import checked_chunks, published
from trinity_ops.web.pages import HEADERS, LoggedIn

router = APIRouter()


@router.get("/runs/{benchmark}/{run}/files/{name:path}")
def artifact(visitor: LoggedIn, benchmark: str, run: str, name: str) -> Response:
    stored, _ = visitor.open(benchmark, run)
    manifest = published(stored)
    file_name = quote(PurePosixPath(name).name)
    headers = HEADERS | {"Content-Disposition": f"attachment; filename*=utf-8''{file_name}"}
    if name == "manifest.json":
        return Response(manifest.text(), headers=headers, media_type="application/json")
    if (entry := manifest.files.get(name)) is None:  # so no path can lead outside the run
        raise HTTPException(404, "The run has no such file.")
    chunks = checked_chunks(stored, name, manifest)
    opening = [next(chunks), next(chunks, b"")]  # a missing or damaged small file then gets an error page
    headers["Content-Length"] = str(entry.size)
    return StreamingResponse(chain(opening, chunks), headers=headers, media_type="application/octet-stream")
