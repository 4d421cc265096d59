"""A file that a page can do without costs only its own part of the page, and is named there."""

from collections.abc import Iterator
from contextlib import contextmanager

from trinity_ops.base.errors import OpsError


@contextmanager
def noting_damage(unread: list[str]) -> Iterator[None]:
    """Leave the block if a file cannot be read, and add the reason to `unread`, for the macro `skipped`."""
    try:
        yield
    except (OpsError, OSError) as error:
        unread.append(str(error))
