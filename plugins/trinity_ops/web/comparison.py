"""Two runs side by side."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response

from trinity_ops.episodes.published import dump_name
from trinity_ops.records.summary import Evaluation
from trinity_ops.verdict.comparison import Side, compare
from trinity_ops.web.access import Visitor
from trinity_ops.web.pages import LoggedIn, html_page
from trinity_ops.web.side_files import noting_damage

router = APIRouter()


@dataclass(frozen=True)
class _SideOfAPage(Side):
    """Episodes that cannot be read leave their tasks unpaired, and the rest of the comparison standing."""

    unread: list[str]

    @contextmanager
    def last_episodes(self, evaluated: Evaluation) -> Iterator[Path]:
        with ExitStack() as stack:
            episodes = Path(os.devnull)
            with noting_damage(self.unread):
                episodes = stack.enter_context(super().last_episodes(evaluated))
            yield episodes


@router.get("/compare")
def comparison(
    request: Request, visitor: LoggedIn, before: str = "", after: str = "", keep_order: bool = False
) -> Response:
    """Compare the later run with the earlier one, whichever way round they were chosen, unless `keep_order`."""
    sides, unread = _open_both(visitor, before, after)
    if not keep_order:
        sides.sort(key=lambda side: side.summary.run)
    found = compare(*sides)
    return html_page(request, "comparison", found=found, sides=[side.summary for side in sides], unread=unread)


@router.get("/flips")
def flips(request: Request, visitor: LoggedIn, before: str = "", after: str = "") -> Response:
    (old, new), unread = _open_both(visitor, before, after)
    found = compare(old, new)
    dumps = {name: dump_name(evaluation) for name, evaluation in new.summary.evaluations.items()}
    return html_page(request, "flips", before=old.source, after=new.source, found=found, dumps=dumps, unread=unread)


def _open_both(visitor: Visitor, before: str, after: str) -> tuple[list[_SideOfAPage], list[str]]:
    """Return the two sides, and the list to which comparing them adds each file that cannot be read."""
    if not (before and after) or before == after:
        raise HTTPException(400, "Choose two different runs to compare.")
    sides, unread = [], list[str]()
    for name in (before, after):
        stored, summary = visitor.open(*name.rpartition("/")[::2])
        if not summary.evaluations:
            raise HTTPException(400, f"{stored} has no scores to compare: it is broken, or evaluated nothing.")
        sides.append(_SideOfAPage(summary, stored, unread))
    return sides, unread
