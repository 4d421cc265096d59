"""Score the base model once for all trials that would put the same questions to it, with the same code."""

import fcntl
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trinity_ops.base.files import atomic_file
from trinity_ops.records.episode import read_episodes
from trinity_ops.stages.evaluate.episode_log import EpisodeLog
from trinity_ops.stages.evaluate.suite import key_of

log = logging.getLogger(__name__)


@contextmanager
def sharing(kept: EpisodeLog, weights: str | None, folder: Path) -> Iterator[None]:
    """Fill `kept` from an earlier trial's episodes, or else leave those that the block adds for the later ones."""
    shared = folder / f"{kept.identity}.jsonl"
    folder.mkdir(parents=True, exist_ok=True)
    with shared.with_suffix(".lock").open("w") as lock:
        with suppress(OSError):  # on storage without locks, two trials at once each run their own
            fcntl.flock(lock, fcntl.LOCK_EX)
        if shared.exists():
            log.info("%s: taking the episodes of an earlier trial", kept.path.stem)
            missing = (each for each in read_episodes(shared) if not each.error and key_of(each) not in kept.finished)
            kept.add(missing, weights)
            lock.close()
        yield
        if not shared.exists():
            with suppress(OSError), atomic_file(shared) as copy:  # the next trial can run its own
                shutil.copyfile(kept.path, copy)
