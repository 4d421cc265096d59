"""Starting other programs so that none of their processes outlives us, and reading why they failed."""

import logging
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.secrets import mask

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # `datasets` otherwise reports every load, even of a local file
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # switched off, Ray still reports once that it is
    "VLLM_NO_USAGE_STATS": "1",
}

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The last line of a traceback, after any prefixes that Ray, vLLM and Trinity put before it.
_EXCEPTION = re.compile(r"(?:^|[\])] )((?:\w+\.)*\w*(?:Error|Exception)(?:\(\w+\))?(?:: .*)?)$")
_ONLY_POINTS_ELSEWHERE = re.compile(r"RayTaskError|See (root cause|stack trace)")


@dataclass(frozen=True)
class Child:
    """A running program, with all its output in `log`."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def failure(self, what: str) -> OpsError:
        lines = plain(self.log.read_text(errors="replace")).splitlines()
        cause = root_cause(lines) or " ".join(lines[-3:])
        return OpsError(f"{self.name} {what}: {cause} (full log: {self.log})")

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise self.failure(f"exited with status {self.process.returncode}")

    def wait_until(self, ready: Callable[[], bool], seconds: float) -> None:
        started, next_word = time.monotonic(), 30.0
        while not ready():
            self.check_alive()
            if (waited := time.monotonic() - started) > seconds:
                raise self.failure(f"was not ready after {seconds:.0f} s")
            if waited > next_word:
                log.info("%s is still starting (%d s)", self.name, waited)
                next_word *= 2
            time.sleep(0.3)

    def follow(self) -> Iterator[str | None]:
        """Yield each line of its output until it exits, and None every so often when there is nothing new."""
        unfinished = b""
        with self.log.open("rb") as output:
            while True:
                exited = self.process.poll() is not None
                *lines, unfinished = (unfinished + output.read()).split(b"\n")
                yield from (plain(line.decode(errors="replace")) for line in lines)
                if exited:
                    return
                yield None
                time.sleep(0.3)


@contextmanager
def running(
    name: str, command: Sequence[str], log_file: Path, env: Mapping[str, str | None], cwd: Path | None = None
) -> Iterator[Child]:
    """Run `command`. Leaving the block ends it and everything that it started.

    `env` is added to our own environment, and None in it unsets a variable.
    """
    log_file.parent.mkdir(parents=True, exist_ok=True)
    # Our own environment's programs come first, whether or not it was activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    variables = {**os.environ, **NO_TELEMETRY, "PATH": path, "PYTHONUNBUFFERED": "1", **env}
    with log_file.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trinity_ops.base.processes.keeper", *command],
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={name: value for name, value in variables.items() if value is not None},
            start_new_session=True,  # Ctrl-C reaches only us, and we stop things in order
        )
    try:
        yield Child(name, process, log_file)
    finally:
        process.communicate()  # closes the keeper's input, and waits until it has cleaned up


def plain(text: str) -> str:
    return _COLOUR.sub("", text)


def root_cause(lines: Iterable[str]) -> str | None:
    """Return the first few distinct exceptions in a log. In a crash across processes, the last is seldom the cause."""
    found = (match[1] for line in lines if (match := _EXCEPTION.search(line.rstrip())))
    # Masked before it is cut, as half a secret would no longer be recognised.
    causes = dict.fromkeys(mask(text)[:600] for text in found if not _ONLY_POINTS_ELSEWHERE.search(text))
    return "; then ".join(list(causes)[:3]) or None
