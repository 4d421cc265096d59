"""Call a function that may never return, in a process that the kernel ends when its time is up.

A thread cannot be stopped, and Python's signal handlers do not run while it computes 9**9**9**9.
"""

import gc
import json
import os
import pkgutil
import queue
import resource
import signal
import subprocess
import sys
import threading
from functools import cache
from typing import Any

from trinity_ops.base.errors import OpsError

CPU_SECONDS = 5  # not wall time, so that a busy machine gives the same verdicts
MEMORY_BYTES = 4 * 2**30

_idle: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()
_slots = threading.Semaphore(min(8, len(os.sched_getaffinity(0))))


class Stuck(Exception):
    """The call used up its time or its memory."""


def call(function: str, *arguments: Any) -> Any:
    """Call the function at a dotted path, from any thread. Its arguments and its result must be JSON."""
    with _slots:
        try:
            worker = _idle.get_nowait()
        except queue.Empty:
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # thread stacks count as memory
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, env=env)
        assert worker.stdin and worker.stdout
        print(json.dumps([function, arguments]), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            worker.communicate()
            if worker.returncode == -signal.SIGPROF:
                raise Stuck
            raise OpsError(f"The process that runs {function} ended with status {worker.returncode}.")
        _idle.put(worker)
    reply = json.loads(line)
    if "error" in reply:
        raise OpsError(f"{function} raised {reply['error']}")
    return reply["result"]


def _serve() -> None:
    """Answer calls until standard input closes, which it does when the owner ends."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    gc.set_threshold(100_000)  # sympy then imports faster
    resolve = cache(pkgutil.resolve_name)  # each look-up tries an import that fails
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            function = resolve(name)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # with no handler, SIGPROF ends the process
            reply = {"result": function(*arguments)}
        except (MemoryError, TimeoutError):
            signal.raise_signal(signal.SIGPROF)
        except Exception as error:
            reply = {"error": repr(error)}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
