"""Read files in forked processes: to use several cores, and because a reader that hangs can then be ended.

A few hundred bytes of pickle can keep one call of Python's C code busy for years, or overflow its stack. No signal
handler runs meanwhile, so neither Ctrl-C nor a time limit would stop a process that read the file itself.
"""

import ctypes
import fcntl
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar, cast

from trinity_ops.base.errors import OpsError

# Processor time, so that slow storage or a busy machine refuses nothing. Real files take under a tenth of it.
CPU_SECONDS, CPU_SECONDS_A_MEGABYTE = 5.0, 5.0
MAX_WORKERS = 8  # more would only wait for the disk, or for the process that takes their results

_BACKLOG_BYTES = 16 * 2**20  # of messages, which a worker keeps while those of earlier items are taken
_PIPE_BYTES = 2**20  # so that a worker can go on before its result is taken
_PR_SET_PDEATHSIG = 1
_T = TypeVar("_T")
_Item = TypeVar("_Item")
_to_parent: IO[bytes] | None = None  # set in the forked process


def call_forked(function: Callable[[], _T]) -> _T:
    """Return what `function` returns in a copy of this process, or raise what it raises."""
    with _forked(lambda: _send("result", function())) as child:
        return cast(_T, child.result())


def map_forked(
    function: Callable[[_Item, Callable[[Any], None]], _T],
    items: Sequence[_Item],
    file: Path | str,
    receive: Callable[[Any], None] = lambda _: None,
) -> list[_T]:
    """Return what `function` returns for each item of a `file`, using several cores.

    Its second argument passes a message to `receive` in this process. Messages and errors come in the items' order.
    """
    count = min(len(items), len(os.sched_getaffinity(0)), MAX_WORKERS)
    if count < 2:
        return [function(item, receive) for item in items]

    def work(own: Sequence[_Item]) -> None:
        for item in own:
            _send("result", function(item, partial(_send, "message")))

    with ExitStack() as stack:
        workers = [stack.enter_context(_forked(partial(work, items[first::count]), file)) for first in range(count)]
        return [workers[number % count].result(receive) for number in range(len(items))]


class _Child:
    def __init__(self, pid: int, pipe: IO[bytes], file: Path | str) -> None:
        self._pid, self._pipe = pid, pipe
        self._file, self._seconds = file, 0.0
        self._status: int | None = None

    def result(self, receive: Callable[[Any], None] = lambda _: None) -> Any:
        """Wait for its next result."""
        while True:
            try:
                kind, content = pickle.load(self._pipe)
            except (EOFError, pickle.UnpicklingError):
                raise self._why_it_ended() from None
            if kind == "result":
                return content
            if kind == "error":
                raise content
            if kind == "message":
                receive(content)
            else:
                self._file, self._seconds = content

    def end(self) -> int:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)  # one that has ended keeps its own status
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status

    def _why_it_ended(self) -> OpsError:
        if (status := self.end()) == -signal.SIGPROF:
            return OpsError(
                f"{self._file} took over {self._seconds:.0f} s to read, far more than its size needs. It is not sound."
            )
        ending = signal.Signals(-status).name if status < 0 else f"status {status}"
        return OpsError(f"Reading {self._file} ended with {ending}: it is damaged, or the memory ran out.")


@contextmanager
def _forked(work: Callable[[], None], file: Path | str = "the files") -> Iterator[_Child]:
    reading_end, writing_end = os.pipe()
    with suppress(PermissionError):  # a user may have only so much in pipes, and a small one is only slower
        fcntl.fcntl(writing_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    if not (pid := os.fork()):
        _serve(work, writing_end)
    os.close(writing_end)
    with os.fdopen(reading_end, "rb", buffering=2**16) as pipe:
        child = _Child(pid, pipe, file)
        try:
            yield child
        finally:
            child.end()


@contextmanager
def cpu_limit(file: Path, size: int) -> Iterator[None]:
    """Within `call_forked`, allow the block the time that `size` bytes of `file` may take."""
    assert _to_parent, "only a forked process may be ended"
    seconds = CPU_SECONDS + CPU_SECONDS_A_MEGABYTE * size / 2**20
    _send("reading", (file, seconds))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _serve(work: Callable[[], None], writing_end: int) -> NoReturn:
    global _to_parent
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)  # which ends the process
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and answers it
        _to_parent = os.fdopen(writing_end, "wb", buffering=_BACKLOG_BYTES)
        try:
            work()
        except Exception as error:
            if not isinstance(error, OpsError | OSError):
                error.add_note(traceback.format_exc())  # pickling drops the traceback
            _send("error", error)
    finally:
        os._exit(1)  # the parent's own clean-up must not run twice


def _send(kind: str, content: Any) -> None:
    assert _to_parent
    _to_parent.write(pickle.dumps((kind, content)))
    if kind != "message":
        _to_parent.flush()
