"""`_live/<benchmark>/<run>/`: a run's status, metrics and the ends of its logs, until it has a result.

The metrics are in chunks of steps, so that a long run rewrites only its last chunk, and a page reads only that again.
"""

import logging
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from pydantic import ValidationError

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.records.live import LiveStatus
from trinity_ops.records.run_folder import RUN_ID, started_at
from trinity_ops.records.training import ROLES, TrainingMetrics
from trinity_ops.store.backends import Store
from trinity_ops.store.index import LIVE_FOLDER, REQUESTS_AT_ONCE
from trinity_ops.store.manifest import LOGS

log = logging.getLogger(__name__)

STATUS = "status.json"
STEPS_A_CHUNK = 50
ABANDONED_AFTER = timedelta(days=30)


def in_chunks(metrics: TrainingMetrics) -> dict[int, TrainingMetrics]:
    """Return the metrics in chunks, by each one's first step."""
    chunks = defaultdict[int, TrainingMetrics](TrainingMetrics)
    for role in ROLES:
        for step, values in getattr(metrics, role).items():
            getattr(chunks[step - step % STEPS_A_CHUNK], role)[step] = values
    return dict(chunks)


@dataclass(frozen=True)
class LiveRecord:
    store: Store
    benchmark: str
    run: str

    def key(self, name: str = "") -> str:
        return f"{LIVE_FOLDER}/{self.benchmark}/{self.run}/{name}"

    def write_status(self, status: LiveStatus) -> None:
        self.store.write(self.key(STATUS), status.model_dump_json())

    def write_metrics(self, first_step: int, text: str) -> None:
        self.store.write(self._chunk_key(first_step), text)

    def write_log(self, name: str, text: str) -> None:
        self.store.write(self.key(LOGS + name), text)

    def status(self) -> LiveStatus | None:
        if (data := self.store.read(self.key(STATUS))) is None:
            return None
        try:
            status = LiveStatus.model_validate_json(data)
        except ValidationError as error:
            raise OpsError(f"{self.store.locate(self.key(STATUS))} is damaged: {error.errors()[0]['msg']}.") from error
        return status.model_copy(update={"benchmark": self.benchmark, "run": self.run})

    def metrics(self, status: LiveStatus) -> tuple[TrainingMetrics, list[str]]:
        """Return the metrics so far, and what was wrong with each chunk that was skipped."""
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            reading = [
                pool.submit(_read_chunk, self, self._chunk_key(first_step), digest)
                for first_step, digest in sorted(status.metric_chunks.items())
            ]
        metrics, skipped = TrainingMetrics(), []
        for chunk in reading:
            try:
                metrics.trainer |= chunk.result().trainer
                metrics.explorer |= chunk.result().explorer
            except Transient:
                raise
            except (OpsError, OSError) as error:
                skipped.append(str(error))
        return metrics, skipped

    def log_names(self) -> list[str]:
        return sorted(self.store.list(self.key(LOGS)))

    def logs(self) -> dict[str, str]:
        found = {name: self.store.read(self.key(LOGS + name)) for name in self.log_names()}
        return {name: data.decode(errors="replace") for name, data in found.items() if data is not None}

    def remove(self) -> None:
        # The status goes last, so that what a failure leaves behind is still found.
        for name in sorted(self.store.list(self.key()), key=lambda name: name == STATUS):
            self.store.delete(self.key(name))
        self.store.tidy(self.key())

    def _chunk_key(self, first_step: int) -> str:
        return self.key(f"metrics/{first_step}.json")


@lru_cache(maxsize=200)
def _read_chunk(record: LiveRecord, key: str, _digest: str) -> TrainingMetrics:
    if (data := record.store.read(key)) is None:
        raise OpsError(f"{record.store.locate(key)} is missing.")
    return TrainingMetrics.parse(data, record.store.locate(key))


def records(store: Store) -> list[LiveRecord]:
    """Return every live record, oldest run first."""
    paths = (name.split("/") for name in store.list(LIVE_FOLDER))
    runs = {(path[1], path[0]) for path in paths if len(path) > 2 and RUN_ID.fullmatch(path[1])}
    return [LiveRecord(store, benchmark, run) for run, benchmark in sorted(runs)]


def clean_up(done: LiveRecord) -> None:
    """Remove the record of a run that has its result, and those of runs that never got one. A failure only warns."""
    try:
        for record in records(done.store):
            if record == done or _is_abandoned(record):
                record.remove()
    except (OpsError, OSError) as error:
        log.warning("A live record was not removed: %s", error)


def _is_abandoned(record: LiveRecord) -> bool:
    long_ago = datetime.now(UTC) - ABANDONED_AFTER
    if started_at(record.run) > long_ago:
        return False
    try:
        status = record.status()
    except Transient:
        raise
    except OpsError:
        return True
    return status is None or status.updated < long_ago
