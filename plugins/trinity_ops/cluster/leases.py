"""Runs take the GPUs in the order that they asked, by numbered tickets in the run root.

Ray's reservations alone cannot do it. Trinity takes its GPUs piece by piece, so two runs could each hold half. And a
run holds none between training and serving, when the next one would take them for hours.

A ticket says for how long it lasts after it was last written. That is judged by the storage's clock, as the nodes'
clocks may differ.
"""

import errno
import json
import logging
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import tenacity

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import write_atomically
from trinity_ops.config.names import TRIAL_PURPOSES

log = logging.getLogger(__name__)

CLUSTER_VARIABLE = "TRINITY_OPS_CLUSTER"  # gives clusters that share a run root a queue each
WAITING = "Waiting for the GPUs"
WAIT_SECONDS = 48 * 3600  # in the queue
GPU_WAIT_SECONDS = 6 * 3600  # then for other jobs to end, or for nodes to come
LONGEST_WAIT_SECONDS = WAIT_SECONDS + GPU_WAIT_SECONDS
LEASE_SECONDS = 90  # a killed job's ticket lapses after this
HANDOVER_SECONDS = 600  # for Airflow to start the run's next stage
POLL_SECONDS = 2.0
STALE_SECONDS = 60  # NFS caches a folder's entries for as long

# For a file that is still empty, or whose content has not reached this node.
_JUST_DRAWN: dict[str, Any] = {"run": "a new run", "gpus": 0, "placed": False, "seconds": 30}

# On NFS, a file that another node has just replaced gives ESTALE. Skipping its ticket would jump the queue.
_bearing_stale_handles = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, OSError) and error.errno == errno.ESTALE),
    stop=tenacity.stop_after_delay(STALE_SECONDS),
    wait=tenacity.wait_exponential(multiplier=0.01, max=POLL_SECONDS),
    reraise=True,
)


@_bearing_stale_handles
def live_tickets(folder: Path) -> dict[Path, dict[str, Any]]:
    """Return the tickets that have not lapsed, in the queue's order."""
    if not folder.is_dir():
        return {}
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".clock-") as probe:
        now = os.fstat(probe.fileno()).st_mtime
    tickets = {}
    for path in sorted(folder.glob("[0-9]*")):
        with suppress(FileNotFoundError), path.open("rb") as file:  # opening it makes NFS fetch its time anew
            ticket = dict(_JUST_DRAWN)
            with suppress(ValueError):
                ticket |= json.load(file)
            if ticket["seconds"] and now < os.fstat(file.fileno()).st_mtime + ticket["seconds"]:
                tickets[path] = ticket
    return tickets


@contextmanager
def _repeating(renew: Callable[[], None]) -> Iterator[None]:
    """Call `renew` on a thread during the block, often enough that a few failures let no ticket lapse."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                renew()

    (renewer := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()


class GpuLease:
    """A run's claim on the GPUs, which is a ticket in the queue. The run's jobs hand it on from one to the next."""

    def __init__(self, run_dir: Path | None) -> None:
        """A stage that belongs to no run has no ticket."""
        queue = Path("leases", os.environ.get(CLUSTER_VARIABLE, ""))
        self._run = run_dir.name if run_dir else ""
        self._folder = run_dir.parent / queue if run_dir else Path(os.devnull)
        self._writing = threading.Lock()
        self.waited_seconds = 0.0
        self.purpose = "manual"  # a trial that waits to train lets a nightly run pass
        own = {path: ticket for path, ticket in live_tickets(self._folder).items() if ticket["run"] == self._run}
        self._path = min(own, default=None)
        self._ticket = own[self._path] if self._path else {}

    @property
    def ticket_file(self) -> Path | None:
        return self._path

    def wait(self, gpus: int, cluster_gpus: Callable[[], int], grow: Callable[[], None] | None = None) -> None:
        """Return once all runs ahead have taken their GPUs, and have left enough. Call it within `held`.

        `grow` is called whenever only a larger cluster would let this run start.
        """
        if not self._run:
            return
        if self._path is None:
            self._path = self._next_ticket()
        self._update(run=self._run, purpose=self.purpose, gpus=gpus, placed=False, seconds=LEASE_SECONDS)
        started, told = time.monotonic(), None
        while ahead := self._tickets_ahead():
            if all(each["placed"] for each in ahead):
                if sum(each["gpus"] for each in ahead) + gpus <= cluster_gpus():
                    break
                if grow:
                    grow()
            if time.monotonic() - started > WAIT_SECONDS:
                raise OpsError(f"Earlier runs held the GPUs for {WAIT_SECONDS // 3600} hours.")
            runs = ", ".join(each["run"] for each in ahead)
            if runs != told:
                log.info("%s, behind %s", WAITING, runs)
                told = runs
            time.sleep(POLL_SECONDS)

    def _tickets_ahead(self) -> list[dict[str, Any]]:
        """A trial gives way by going to the back. It moves only itself, so two runs never both think they are first."""
        tickets = live_tickets(self._folder)
        behind = [ticket for path, ticket in tickets.items() if self._path and path > self._path]
        if self.purpose in TRIAL_PURPOSES and any(each.get("purpose") == "nightly" for each in behind):
            log.info("Giving way to a nightly run")
            self.release()
            with self._writing:
                self._path = self._next_ticket()
            self._update(seconds=LEASE_SECONDS)
            tickets = live_tickets(self._folder)
        return [ticket for path, ticket in tickets.items() if self._path and path < self._path]

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Count the block as waiting. A job's time limit and its recorded time are for its work."""
        started = time.monotonic()
        timer = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            self.waited_seconds += time.monotonic() - started

    def placed(self) -> None:
        """Record that Ray shows the run's GPUs as taken, so that the next run can tell whether there is room."""
        if not self._ticket.get("placed"):
            with suppress(OSError):  # the next renewal writes it
                self._update(placed=True)

    def release(self) -> None:
        with suppress(OSError):  # on a full disk, it lapses instead
            self._update(seconds=0)

    @contextmanager
    def held(self, hand_on: bool) -> Iterator["GpuLease"]:
        """Keep any ticket for the length of a stage. Only success can hand it on."""
        try:
            with _repeating(partial(self._update, seconds=LEASE_SECONDS)):
                yield self
        except BaseException:
            self.release()
            raise
        with suppress(OSError):  # the stage's work is done, and the next can queue again
            self._update(seconds=HANDOVER_SECONDS if hand_on else 0)

    def kept_fresh(self) -> AbstractContextManager[None]:
        """Keep any ticket from lapsing during a stage that needs no GPU. It is not written, as a server may hold it."""
        return _repeating(lambda: os.utime(self._path) if self._path else None)

    @_bearing_stale_handles
    def _update(self, **changes: Any) -> None:
        with self._writing:
            if self._path:
                self._ticket |= changes
                write_atomically(self._path, json.dumps(self._ticket))

    @_bearing_stale_handles
    def _next_ticket(self) -> Path:
        """Draw a ticket. The highest ticket is never removed, so no number is drawn twice."""
        self._folder.mkdir(parents=True, exist_ok=True)
        drawn = sorted(self._folder.glob("[0-9]*"))
        for number in count(int(drawn[-1].name) + 1 if drawn else 1):
            with suppress(FileExistsError):
                (path := self._folder / f"{number:09}").touch(exist_ok=False)
                break
        with suppress(OSError):  # the next run tidies up
            for lapsed in set(drawn[:-1]) - live_tickets(self._folder).keys():
                lapsed.unlink(missing_ok=True)
        return path
