"""Keep a run's live record up to date while one of its jobs runs.

All of it happens on a thread of its own, so a store that is slow, down or full costs the stage nothing.
"""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from trinity_ops.base.errors import OpsError, Transient, printable
from trinity_ops.base.files import json_digest
from trinity_ops.base.secrets import mask, mask_values
from trinity_ops.cluster.leases import WAITING
from trinity_ops.config import setting_classes
from trinity_ops.records.live import HEARTBEAT_SECONDS, JobState, LiveStatus
from trinity_ops.records.run import Run
from trinity_ops.records.summary import Origin
from trinity_ops.stages.publish.live_logs import LogSender
from trinity_ops.stages.publish.live_training import TrainingSender
from trinity_ops.store.backends import Store
from trinity_ops.store.live import LiveRecord

log = logging.getLogger(__name__)

LAST_WRITE_SECONDS = 10  # the longest that a job's end waits for the store
SAID_CHARACTERS = 1000

_BEHIND = f"{WAITING}, behind "
_EVALUATION_STAGES = ("serve", "evaluate", "analyze", "publish")


class LiveWriter(logging.Handler):
    """Add it to the job's logger, from which it takes the latest line of progress and the place in the queue."""

    def __init__(self, run: Run, store: Store, stage: str, origin: Mapping[str, str] | None) -> None:
        super().__init__()
        self._record = LiveRecord(store, run.plan.name, run.id)
        self._status = _first_status(run, stage, origin)
        self._logs, self._training = LogSender(run.folder.logs, self._record), TrainingSender(run, self._record)
        self._has_taken_over = self._has_warned = self._is_published = False
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._write_until_ended, name="live record", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.INFO and not self._ended.is_set():
            with self._harmless():
                self._note(record.getMessage())

    def _note(self, line: str) -> None:
        status = self._status
        if status.state == "queued" and not line.startswith(WAITING):
            status.started = datetime.now(UTC)
        status.state = "queued" if line.startswith(WAITING) else "running"
        status.runs_ahead = len(line.removeprefix(_BEHIND).split(", ")) if line.startswith(_BEHIND) else None
        status.said = _for_the_page(line)

    def end(self, state: JobState, said: str = "", *, is_published: bool = False) -> None:
        """Write the job's last record, or remove the record of a run that is published. Later calls do nothing."""
        if self._ended.is_set():
            return
        self._status.state, self._status.runs_ahead = state, None
        self._status.said, self._is_published = _for_the_page(said), is_published
        self._ended.set()
        self._thread.join(LAST_WRITE_SECONDS)

    def _write_until_ended(self) -> None:
        while not self._ended.is_set():
            self._write(is_last=False)
            self._ended.wait(HEARTBEAT_SECONDS)
        if self._is_published:
            with self._harmless():
                self._record.remove()
        else:
            self._write(is_last=True)

    def _write(self, *, is_last: bool) -> None:
        with self._harmless():
            if not self._record.store.is_marked():  # files on a bare mount point would never be seen
                return
            self._take_over()
            with self._harmless():
                self._training.send(self._status)
            self._status.updated = datetime.now(UTC)
            self._record.write_status(self._status)
            self._logs.send(is_last=is_last)

    def _take_over(self) -> None:
        """Go on from the record of the run's previous job."""
        if self._has_taken_over:
            return
        try:
            if previous := self._record.status():
                self._status.metric_chunks, self._status.diagnoses = previous.metric_chunks, previous.diagnoses
        except Transient:
            raise
        except OpsError as error:  # it is damaged, and is about to be replaced
            self._warn_once(error)
        self._has_taken_over = True

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # of any kind, as the next heartbeat must still come
            self._warn_once(error)

    def _warn_once(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            with suppress(OSError):
                log.warning("The run goes on, but its live page may be behind: %s", error)


def _for_the_page(line: str) -> str:
    return printable(mask(line)[:SAID_CHARACTERS])


def _first_status(run: Run, stage: str, origin: Mapping[str, str] | None) -> LiveStatus:
    plan, now = run.plan, datetime.now(UTC)
    stages = ["configure", "train", "merge"] if plan.training else ["prepare"]
    return LiveStatus(
        benchmark=plan.name,
        run=run.id,
        origin=Origin(**origin) if origin else None,
        purpose=plan.purpose,
        label=plan.label and mask(plan.label),
        code=plan.pinned_code(),
        stages=[*stages, *_EVALUATION_STAGES] if plan.benchmarks else [stage],
        stage=stage,
        state="running",
        started=now,
        updated=now,
        steps=run.training.steps if run.training else None,
        series_parts=_known_series_parts(run),
        base_model=mask(str(plan.training.trinity["model.model_path"])) if plan.training else None,
    )


def _known_series_parts(run: Run) -> dict[str, str]:
    """Return those of the parts in `records.series` that need no scores."""
    if not (run.plan.training and run.training):
        return {}
    held_out = {f"held out {name}": taskset for name, taskset in run.held_out.get(run.plan.name, {}).items()}
    parts: dict[str, Any] = {
        "profile": run.plan.profile,
        "settings": setting_classes.measured(mask_values(run.plan.training.trinity)),
        "data": {name: taskset.model_dump() for name, taskset in {"training": run.training.tasks, **held_out}.items()},
    }
    return {name: json_digest(part)[:16] for name, part in parts.items()}
