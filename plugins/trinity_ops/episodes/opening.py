"""Open a published run's files as tables, making those that the cache lacks."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from trinity_ops.episodes.cache import LARGE, SMALL, TableCache
from trinity_ops.episodes.published import EpisodeFile
from trinity_ops.episodes.query import EpisodeTable

log = logging.getLogger(__name__)

_in_making: dict[tuple[str, ...], Future[None]] = {}
_lock = threading.Lock()


def open_tables(files: Sequence[EpisodeFile]) -> list[EpisodeTable]:
    cache, keys, tables = TableCache(), [file.key for file in files], []
    for file in files:
        if (opened := cache.open(file.key)) is None:
            if file.is_large:
                log.info("Reading %.0f MB of %s, once", file.size / 1e6, file.stored.locate(file.name))
            opened = cache.fill(file.key, file.make_table, LARGE if file.is_large else SMALL, spare=keys)
        tables.append(EpisodeTable(str(file.stored), opened))
    return tables


def are_ready(files: Sequence[EpisodeFile], seconds: float) -> bool:
    """Whether `open_tables` would return at once. If not, make the tables in the background, and wait a little.

    A failure is raised to the next caller who asks for the same files, and the one after that tries again.
    """
    keys, cache = tuple(file.key for file in files), TableCache()
    if all(map(cache.has, keys)):
        return True
    with _lock:
        if (making := _in_making.get(keys)) is None:
            making = _in_making[keys] = Future()
            # A daemon, so that a server that is told to stop does not wait for it.
            threading.Thread(target=_make, args=(files, keys, making), daemon=True).start()
    try:
        error = making.exception(seconds)
    except TimeoutError:
        return False
    if error:
        _in_making.pop(keys, None)
        raise error
    return True


def _make(files: Sequence[EpisodeFile], keys: tuple[str, ...], making: Future[None]) -> None:
    try:
        open_tables(files)
    except Exception as error:
        making.set_exception(error)
    else:
        _in_making.pop(keys, None)
        making.set_result(None)
