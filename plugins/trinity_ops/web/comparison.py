"""Two runs side by side."""

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response

from trinity_ops.verdict.comparison import Side, compare
from trinity_ops.web.pages import LoggedIn, html_page

router = APIRouter()


@router.get("/compare")
def comparison(request: Request, visitor: LoggedIn, before: str = "", after: str = "") -> Response:
    if "/" not in before or "/" not in after:
        raise HTTPException(400, "Choose two runs to compare.")
    sides = [Side.of(visitor.open(*name.split("/", 1))[0]) for name in (before, after)]
    return html_page(request, "comparison", found=compare(*sides), sides=[side.summary for side in sides])
