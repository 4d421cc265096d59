"""Find the published run that an argument names, where it may also be a path, a URL or a hub name."""

import re
from collections.abc import Callable

from trinity_ops.base.files import absolute
from trinity_ops.records.run_folder import RUN_ID
from trinity_ops.store import index
from trinity_ops.store.backends import Store, open_store
from trinity_ops.store.manifest import MANIFEST, SUMMARY
from trinity_ops.store.stored_run import StoredRun

_RUN = re.compile(rf"{index.LATEST}|[0-9a-f][0-9a-f-]{{3,}}")
_NAME = re.compile(rf"(?:(\w+)/)?({_RUN.pattern})/?")


def may_name_run(name: str) -> bool:
    """Whether an argument is no local file or folder, and ends as a run's name does."""
    return bool(_RUN.fullmatch(name.rstrip("/").rpartition("/")[2])) and not absolute(name).exists()


def locate_run(name: str, own_store: Callable[[], Store]) -> StoredRun | None:
    """Return the run, or None if the argument is something else.

    It may be a name in `own_store`, such a name after any store's path or URL, or a downloaded run's folder.
    """
    if may_name_run(name) and (match := _NAME.fullmatch(name)):
        store, (benchmark, run) = own_store(), match.groups()
        may_be_hub_name = benchmark and run != index.LATEST and not RUN_ID.fullmatch(run)
        return None if may_be_hub_name and benchmark not in store.folders("") else _find(store, name)
    location = name.rstrip("/") if "://" in name else str(absolute(name))
    if location.count("/") < (4 if "://" in name else 2):
        return None
    root, benchmark, run = location.rsplit("/", 2)
    stored = StoredRun(open_store(root or "/"), benchmark, run)
    if all(stored.store.size(stored.key(file)) is not None for file in (MANIFEST, SUMMARY)):
        return stored
    is_short = may_name_run(name) and not RUN_ID.fullmatch(run)
    if is_short and any(map(RUN_ID.fullmatch, stored.store.folders(benchmark))):
        return _find(stored.store, str(stored))
    return None


def _find(store: Store, name: str) -> StoredRun:
    entry = index.find(index.entries(store), name)
    return StoredRun(store, entry.benchmark, entry.run)
