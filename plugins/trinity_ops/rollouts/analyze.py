"""The analyze stage: every dump in a file, a folder or a bucket."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError
from trinity_ops.files import absolute
from trinity_ops.rollouts.analysis import Analysis
from trinity_ops.rollouts.dumps import find_dumps, may_be_part_of_dump, open_dump
from trinity_ops.rollouts.episode_table import episode_table
from trinity_ops.rollouts.formats import agentflow
from trinity_ops.rollouts.tally import analyze_dump
from trinity_ops.store import open_store
from trinity_ops.success import SuccessRule

log = logging.getLogger(__name__)


def analyze(location: str, threshold: float | None = None, table: Path | None = None) -> dict[str, Analysis]:
    with _on_this_machine(location) as path:
        return analyze_dumps(find_dumps(path), threshold, table)


def analyze_dumps(
    dumps: Mapping[str, Path],
    threshold: float | None = None,
    table: Path | None = None,
    rule: SuccessRule | None = None,
) -> dict[str, Analysis]:
    found = {}
    with episode_table(table) if table else nullcontext() as add_row:
        for name, path in dumps.items():
            dump = open_dump(path, threshold, rule)
            try:
                found[name] = analyze_dump(replace(dump, episodes=_listed(name, dump.episodes, add_row)))
            except (TypeError, ValueError, AttributeError, OverflowError) as error:
                raise OpsError(f"{path} holds values of the wrong kind ({error!s:.200}).") from error
    return found


def _listed(
    name: str, episodes: Iterable[Episode], add_row: Callable[[str, Episode], None] | None
) -> Iterator[Episode]:
    for episode in episodes:
        if add_row:
            add_row(name, episode)
        yield episode


@contextmanager
def _on_this_machine(location: str) -> Iterator[Path]:
    """Pickles and SQLite files must be read out of order, so a bucket's dumps are copied to a temporary folder."""
    if "://" not in location:
        yield absolute(location)
        return
    url = location.rstrip("/")
    if agentflow.OUTPUT.fullmatch(name := url.rpartition("/")[2]) or name == agentflow.VERDICTS:
        url = url.rpartition("/")[0]
    parent, _, name = url.rpartition("/") if url.count("/") > 2 else (url, "", "")
    store = open_store(parent)
    with tempfile.TemporaryDirectory(prefix="trinity-ops-dumps-") as scratch:
        inside = [Path(key) for key in store.list(name) if ".." not in key.split("/")]
        wanted = [Path(name, key) for key in inside if not key.is_absolute() and may_be_part_of_dump(key)]
        if not inside and name and store.size(name) is not None:
            wanted = [Path(name)]
        if not wanted:
            raise OpsError(f"There is no dump at {location}.")
        log.info("Downloading %d file(s) from %s", len(wanted), location)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: store.download(str(key), Path(scratch, key)), wanted))
        try:
            yield Path(scratch, name)
        except OpsError as error:
            raise OpsError(str(error).replace(scratch, parent)) from error
