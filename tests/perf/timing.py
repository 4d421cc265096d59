import os
import statistics
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil


def measure(command, runs=3, before=lambda: None, **settings):
    """The median wall time of a whole process in seconds, and its peak memory in MB, with its children's.

    A first run warms the caches. Only that one counts the children's memory, which takes processor time.
    """
    seconds, peak = [], 0

    def watch(pid, with_children):
        nonlocal peak
        with suppress(OSError, IndexError, psutil.NoSuchProcess):
            while True:
                status = Path(f"/proc/{pid}/status").read_text()
                peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
                if with_children:
                    peak = max(peak, _family_memory(psutil.Process(pid)))
                time.sleep(0.05 if with_children else 0.02)

    for run in range(runs + 1):
        before()
        os.sync()
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **settings
        )
        threading.Thread(target=watch, args=(process.pid, run == 0), daemon=True).start()
        errors = process.communicate()[1]
        seconds.append(time.perf_counter() - started)
        assert process.returncode == 0, errors.decode()[-2000:]
    return statistics.median(seconds[1:] or seconds), peak / 1e6


def _family_memory(parent):
    """The bytes that a process and its children hold. What they share counts once."""
    total = 0
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def show(label, ours, theirs=None):
    beside = f"; beside {theirs[0]:.2f} s, {theirs[1]:.0f} MB: {theirs[0] / ours[0]:.2f}x" if theirs else ""
    print(f"{label}: {ours[0]:.2f} s, {ours[1]:.0f} MB{beside}", flush=True)
