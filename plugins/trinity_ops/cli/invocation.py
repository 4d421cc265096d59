"""How this call of the command reports: to a person, or as a Ray job to its operator."""

import json
import logging
import os
import signal
import time
from pathlib import Path
from typing import Any

import click

from trinity_ops import jobs
from trinity_ops.errors import OpsError
from trinity_ops.files import write_atomically
from trinity_ops.processes import NO_TELEMETRY
from trinity_ops.run_folder import RunFolder

log = logging.getLogger("trinity_ops")


class Invocation:
    stage = ""
    job_id: str | None = None
    folder: RunFolder | None = None
    _started = 0.0

    def begin(self, stage: str, job_id: str | None, run_dir: Path | None, time_limit: float | None) -> None:
        self.stage, self.job_id, self._started = stage, job_id, time.monotonic()
        os.environ.update(NO_TELEMETRY)
        log.setLevel(logging.INFO)
        log.propagate = False
        log.handlers = [logging.StreamHandler()]
        if run_dir:
            self.folder = RunFolder(run_dir)
            self.folder.logs.mkdir(parents=True, exist_ok=True)
            log.addHandler(kept := logging.FileHandler(self.folder.logs / f"{stage}.log", encoding="utf-8"))
            kept.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        if time_limit:

            def time_is_up(*_: object) -> None:
                raise OpsError(f"{stage} ran past its time limit of {time_limit:g} s.")

            signal.signal(signal.SIGALRM, time_is_up)
            signal.setitimer(signal.ITIMER_REAL, time_limit)

    def answer(self, result: dict[str, Any], text: str | None = None) -> None:
        """Print the stage's result. People get `text`, where there is one."""
        if self.folder:
            write_atomically(self.folder.timings / self.stage, f"{time.monotonic() - self._started:.1f}")
        if self.job_id:
            click.echo(jobs.answer_line(self.job_id, "result", result))
        else:
            click.echo(text or json.dumps(result, indent=2))

    def fail(self, message: str) -> None:
        log.error("Error: %s", message)
        if self.job_id:
            click.echo(jobs.answer_line(self.job_id, "error", message))


invocation = Invocation()
