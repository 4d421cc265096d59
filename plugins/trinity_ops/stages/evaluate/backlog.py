"""The episodes of one set of weights: those that are kept, and those still to run."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from trinity_ops.base.files import json_digest
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import ModelScores, Score
from trinity_ops.stages.evaluate.at_k import at_k
from trinity_ops.stages.evaluate.episode_log import EpisodeLog
from trinity_ops.stages.evaluate.replica import Item
from trinity_ops.stages.evaluate.shared_episodes import sharing
from trinity_ops.stages.evaluate.suite import EvalSuite
from trinity_ops.stages.serve.swap import WrongWeights
from trinity_ops.verdict import statistics

log = logging.getLogger(__name__)


class Backlog:
    """It is opened by the first replica that takes it up, as hashing 200 checkpoints first would leave GPUs idle."""

    def __init__(self, label: str, suites: Sequence[EvalSuite], endpoint: object, shared: Path | None) -> None:
        """`endpoint` stands for weights that have no digest. `shared` is where trials leave each other episodes."""
        self.label, self._suites, self._endpoint, self._shared = label, suites, endpoint, shared
        self.digest: str | None = None
        self.logs: dict[str, EpisodeLog] = {}  # by suite
        self.scores: dict[str, ModelScores] = {}  # by suite, once it is finished
        self.waiting: deque[Item] = deque()
        self.is_open = self._is_closed = False
        self._resources = ExitStack()
        self._opening, self._adding = threading.Lock(), threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        """Take no more episodes, as the other replicas' threads outlast a failure."""
        with self._adding:
            self._is_closed = True
        self._resources.__exit__(*failure)

    @property
    def episodes(self) -> int:
        return sum(suite.episodes for suite in self._suites)

    def open(self, digest: str | None) -> None:
        """Take over an earlier try's episodes, and list the missing ones. Later calls only compare the digest."""
        with self._opening:
            if not self.is_open:
                self.digest = digest
                self.waiting = deque(item for suite in self._suites for item in self._open_log(suite))
                self.is_open = True
            elif digest != self.digest:
                raise WrongWeights(f"Two nodes see different files as the {self.label} weights.")

    def _open_log(self, suite: EvalSuite) -> list[Item]:
        identity = json_digest([suite.settings, self.digest or self._endpoint])
        kept = self.logs[suite.name] = EpisodeLog(suite.out / f"{self.label}.jsonl", suite.episodes, identity)
        self._resources.callback(kept.close_file)
        if self._shared:
            self._resources.enter_context(sharing(kept, self.digest, self._shared))
        if kept.is_full:
            return []
        if not suite.can_resume:
            kept.discard()
        log.info("%s: running %d episodes of %s", self.label, suite.episodes - len(kept.finished), suite.name)
        return [Item(suite.name, key) for key in suite.missing(kept.finished)]

    def add(self, results: Iterable[tuple[Item, list[Episode]]]) -> None:
        with self._adding:
            for item, episodes in () if self._is_closed else results:
                self.logs[item.suite].add(episodes, self.digest)

    def discard(self) -> None:
        with self._adding:
            self._is_closed = True
            for kept in self.logs.values():
                kept.discard()

    def finish(self) -> None:
        for name, kept in self.logs.items():
            kept.check_each_set()
            self.scores[name] = _model_scores(kept, self.digest)
            of_suite = f" of {name}" if len(self.logs) > 1 else ""
            log.info("%s: solved %s%s", self.label, self.scores[name].overall.solved.text(".1%"), of_suite)
        self._resources.close()


def _model_scores(kept: EpisodeLog, digest: str | None) -> ModelScores:
    outcomes = [*kept.finished.values(), *kept.errors]
    tasksets = sorted({outcome.taskset for outcome in kept.finished.values()})
    return ModelScores(
        weights=digest,
        overall=_score(outcomes),
        by_taskset={name: _score([each for each in outcomes if each.taskset == name]) for name in tasksets},
    )


def _score(attempts: Sequence[Episode]) -> Score:
    return statistics.score(attempts).model_copy(update={"at_k": at_k(attempts)})
