"""One model's episodes on one benchmark, on disk as they end, so that an interrupted evaluation can go on."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import atomic_file, set_aside, write_atomically
from trinity_ops.base.secrets import mask_values
from trinity_ops.records.episode import Episode, read_episodes
from trinity_ops.stages.evaluate.suite import UNKNOWN_SET, Key, key_of

log = logging.getLogger(__name__)

MAX_ERRORS, MAX_ERROR_SHARE = 10, 0.02


class TooManyErrors(OpsError):
    """So many episodes could not be run that a score without them would be false."""


class EpisodeLog:
    """Episodes are taken over only from an unfinished try with the same `identity`. Any others are set aside."""

    def __init__(self, path: Path, total: int, identity: str) -> None:
        self.path, self.identity, self._total = path, identity, total
        self.finished: dict[Key, Episode] = {}  # without their transcripts, which are on disk
        self.errors: list[Episode] = []
        self._file: BinaryIO | None = None  # stays open, as closing it would wait for the network's storage
        self._marker = path.with_name(f".{path.stem}.unfinished")
        if path.exists() and self._marker.exists() and self._marker.read_text() == identity:
            self._take_over()
            log.info("%s: resuming after %d of %d episodes", path.stem, len(self.finished), total)
        else:
            self.discard()
            write_atomically(self._marker, identity)
        self.resumed = bool(self.finished)

    @property
    def is_full(self) -> bool:
        return len(self.finished) == self._total

    def _take_over(self) -> None:
        """Drop the episodes that had an error, so that they run again, and a last line that a crash cut off."""
        with atomic_file(self.path) as kept, kept.open("wb") as file:
            for episode in read_episodes(self.path):
                if not episode.error:
                    file.write(episode.line())
                    self._count(episode)

    def discard(self) -> None:
        self.close_file()
        self.errors, self.finished, self.resumed = [], {}, False
        if earlier := set_aside([self.path], self.path.parent / "earlier_tries"):
            log.warning("Earlier episodes are kept in %s", earlier)

    def add(self, episodes: Iterable[Episode], weights: str | None) -> None:
        self._file = self._file or self.path.open("ab")
        for episode in episodes:
            episode.weights = weights
            episode.error, episode.messages = mask_values([episode.error, episode.messages])
            self._file.write(episode.line())
            self._file.flush()
            self._count(episode)
            self._check_errors(self.errors, self._total, "episodes")

    def check_each_set(self) -> None:
        """Hold each set to the cap too, or a small one could vanish within the allowance of a large one."""
        finished = Counter(episode.taskset for episode in self.finished.values())
        for taskset in sorted({episode.taskset for episode in self.errors} - {UNKNOWN_SET}):
            errors = [episode for episode in self.errors if episode.taskset == taskset]
            self._check_errors(errors, finished[taskset] + len(errors), f"episodes of {taskset}")
        if unplaced := [episode for episode in self.errors if episode.taskset == UNKNOWN_SET]:
            # They could all belong to the smallest set.
            self._check_errors(unplaced, min(finished.values()) + len(unplaced), "episodes of the smallest set")

    def _check_errors(self, errors: list[Episode], total: int, what: str) -> None:
        if len(errors) > (allowed := min(MAX_ERRORS, int(MAX_ERROR_SHARE * total))):
            first = errors[0]
            raise TooManyErrors(
                f"More than {allowed} of {total} {what} could not be run. The first was task {first.task} of "
                f"{first.taskset}: {first.error} ({len(self.finished)} finished, and are kept in {self.path})"
            )

    def close_file(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def mark_finished(self) -> None:
        """Have the next evaluation start anew."""
        self._marker.unlink(missing_ok=True)

    def _count(self, episode: Episode) -> None:
        outcome = msgspec.structs.replace(episode, messages=[], metrics={})
        if episode.error:
            self.errors.append(outcome)
        else:
            self.finished[key_of(episode)] = outcome
