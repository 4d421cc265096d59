"""How this call of the command reports: to a person, or as a Ray job to its operator."""

import atexit
import json
import logging
import os
import signal
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import write_atomically
from trinity_ops.base.processes.children import NO_TELEMETRY
from trinity_ops.base.secrets import MaskedStream, mask, mask_values
from trinity_ops.cluster import answers
from trinity_ops.records.run_folder import RunFolder

if TYPE_CHECKING:
    from trinity_ops.cluster.leases import GpuLease
    from trinity_ops.records.run import Run
    from trinity_ops.stages.publish.live import LiveWriter

log = logging.getLogger("trinity_ops")

_ALARM_REPEAT_SECONDS = 60  # in case a library swallowed the error
_WAITING = "waiting for GPUs"  # listed among the stages' times
_MAKING_THE_RUN = ("configure", "prepare")  # any record that these find is an earlier try's


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask(super().format(record))


def _masked_result(value: Any) -> Any:
    """Mask a result, but not the paths that the next stage needs. A weak password may also be a folder's name."""
    if isinstance(value, dict):
        return {key: _masked_result(each) for key, each in value.items()}
    is_path = isinstance(value, str) and value.startswith("/") and os.path.lexists(value)
    return value if is_path else mask_values(value)


class Invocation:
    stage = ""
    job_id: str | None = None
    folder: RunFolder | None = None
    origin: dict[str, str] | None = None  # the DAG run that sent this job
    _started = 0.0
    _lease: "GpuLease | None" = None
    _live: "LiveWriter | None" = None
    _answers: TextIO | None = None  # a job's standard output, where masking a whole line could break its JSON

    def check_version(self) -> None:
        """Refuse a job from another version of trinity-ops. Call it first: that version may send unknown flags."""
        logging.raiseExceptions = False  # on a full disk, the error itself says enough
        sys.stderr = MaskedStream(sys.stderr)
        if not (sent := os.environ.pop(answers.SENDER_VARIABLE, None)):
            return
        self._answers, sys.stdout = sys.stdout, MaskedStream(sys.stdout)
        sender = json.loads(sent)
        self.job_id, self.origin = sender["job_id"], sender.get("origin")
        if sender["version"] != (ours := answers.own_version()):
            raise OpsError(
                f"Airflow has trinity-ops {sender['version']}, and the Ray node {os.uname().nodename} has {ours} "
                f"(in {sys.prefix}). Install the same version on both sides."
            )

    def begin(self, stage: str, run_dir: Path | None, time_limit: float | None) -> None:
        self.stage, self._started = stage, time.monotonic()
        os.environ.update(NO_TELEMETRY)
        log.setLevel(logging.INFO)
        log.propagate = False
        log.handlers = [logging.StreamHandler()]
        if run_dir:
            self.folder = RunFolder(run_dir.expanduser())
            self.folder.logs.mkdir(parents=True, exist_ok=True)
            to_file = logging.FileHandler(self.folder.logs / f"{stage}.log", encoding="utf-8")
            to_file.setFormatter(_MaskingFormatter("%(asctime)s %(message)s"))
            log.addHandler(to_file)
            if stage not in _MAKING_THE_RUN:
                self.report_live()
        if time_limit:

            def time_is_up(*_: object) -> None:
                raise OpsError(f"{stage} ran past its time limit of {time_limit:g} s.")

            signal.signal(signal.SIGALRM, time_is_up)
            signal.setitimer(signal.ITIMER_REAL, time_limit, _ALARM_REPEAT_SECONDS)

    def report_live(self, run: "Run | None" = None) -> None:
        """Have a job report to its run's live record. A stage that has yet to save the run's record passes the run."""
        if not (self.job_id and self.folder and (run or self.folder.record.exists())):
            return
        try:
            from trinity_ops.stages.publish.live import LiveWriter
            from trinity_ops.store.backends import open_store
            from trinity_ops.store.run_record import load_run

            run = run or load_run(self.folder.path)
            if not run.store:
                return
            writer = LiveWriter(run, open_store(run.store), self.stage, self.origin)
            writer.start()
        except Exception as error:  # of any kind: a page is not worth a run
            log.warning("The run goes on without its live page: %s", error)
            return
        self._live = writer
        log.addHandler(writer)
        atexit.register(writer.end, "failed", "It ended with a traceback, which is in its task's log.")

    def holding_lease(self, run_dir: Path | None = None) -> AbstractContextManager["GpuLease"]:
        """Hold the run's GPU lease. Only a job hands it on, because only a job's next stage is sure to come."""
        from trinity_ops.cluster.leases import GpuLease  # most commands start faster without it

        self._lease = GpuLease(run_dir or (self.folder.path if self.folder else None))
        return self._lease.held(hand_on=bool(self.job_id))

    def answer(self, result: dict[str, Any], text: str | None = None, *, timed: bool = True) -> None:
        """Print the stage's result. People get `text`, where there is one. Only a `timed` job is the stage itself."""
        if self.folder:
            waited = self._lease.waited_seconds if self._lease else 0.0
            if waited >= 1:
                in_all = waited + self.folder.stage_seconds().get(_WAITING, 0)
                write_atomically(self.folder.timings / _WAITING, f"{in_all:.1f}")
            if timed:
                write_atomically(self.folder.timings / self.stage, f"{time.monotonic() - self._started - waited:.1f}")
        if self.job_id:
            click.echo(answers.answer_line(self.job_id, "result", _masked_result(result)), self._answers)
        else:
            click.echo(mask(text) if text else json.dumps(_masked_result(result), indent=2))
        if self._live:
            self._live.end("finished", is_published=self.stage == "publish")

    def answer_so_far(self, result: dict[str, Any]) -> None:
        """Give the operator a part of the result, which it then has even if the stage fails."""
        if self.job_id:
            click.echo(answers.answer_line(self.job_id, "result", _masked_result(result)), self._answers)

    def fail(self, message: str, transient: bool) -> None:
        log.error("Error: %s", message)
        if self.job_id:
            kind: answers.AnswerKind = "transient" if transient else "error"
            click.echo(answers.answer_line(self.job_id, kind, mask(message)), self._answers)
        if self._live:
            self._live.end("failed", message)


invocation = Invocation()
