"""Running `trinity-ops` as a user does, and watching what it starts."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
OWN_BENCHMARKS = ROOT / "tests/support/own_benchmarks"
PYTHON_START = ROOT / "tests/support/python_start"
PYTHONPATH = f"{ROOT}/plugins:{ROOT}:{PYTHON_START}"


def trinity_ops(*arguments, timeout=120, **more):
    return subprocess.run(
        ["trinity-ops", *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **more
    )


def eventually(condition, seconds, pause=None):
    """Asks less often as the wait grows, and as the answers slow down, so as not to starve what it waits for.

    A test that must catch a moment gives a fixed `pause`.
    """
    started = asked = time.monotonic()
    while not (found := condition()):
        now = time.monotonic()
        assert now - started < seconds, f"still not so after {seconds} s"
        time.sleep(pause or min(max(0.5, (now - started) / 50, 2 * (now - asked)), 5))
        asked = time.monotonic()
    return found


class Watched:
    """One command in the background, with the processes, ports and memory that it was seen to use."""

    def __init__(self, arguments, folder, env):
        self.folder = folder
        self._output, self._calls = folder / "output.txt", folder / "outside_calls.txt"
        self._seen, self.listening, self.peak_memory = set(), set(), 0
        audit = {"PYTHONPATH": PYTHONPATH, "NETWORK_AUDIT_FILE": str(self._calls), "WITHOUT_MLFLOW": "1"}
        with self._output.open("w") as output:
            command = ["trinity-ops", arguments[0], f"--home={folder / 'home'}", *map(str, arguments[1:])]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | audit | env)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        available = psutil.virtual_memory().available
        while self.process.poll() is None:
            with suppress(psutil.Error):
                self._seen.update(children := psutil.Process(self.process.pid).children(recursive=True))
                ours = {child.pid for child in children}
                sockets = psutil.net_connections("tcp")
                self.listening |= {each.laddr.ip for each in sockets if each.status == "LISTEN" and each.pid in ours}
            self.peak_memory = max(self.peak_memory, available - psutil.virtual_memory().available)
            time.sleep(4)

    @property
    def output(self):
        return self._output.read_text()

    def wait_for(self, text, seconds):
        eventually(lambda: text in self.output or self.process.poll() is not None, seconds)
        assert text in self.output, self.output

    def interrupt(self):
        self._seen |= set(psutil.Process(self.process.pid).children(recursive=True))
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)

    def assert_it_kept_to_itself(self):
        assert self._seen
        assert [process for process in self._seen if process.is_running()] == []
        assert self.listening and self.listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert not self._calls.exists(), self._calls.read_text()


@contextmanager
def watched(*arguments, folder, env=None):
    command = Watched(arguments, folder, env or {})
    try:
        yield command
    finally:
        if command.process.poll() is None:
            command.process.terminate()
            command.process.wait(60)
