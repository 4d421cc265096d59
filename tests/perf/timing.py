import os
import statistics
import subprocess
import time
from contextlib import suppress

import psutil


def measure(command, runs=3, before=lambda: None):
    """The median wall time of a whole process in seconds, and its peak memory in MB."""
    seconds, peak = [], 0
    for _ in range(runs):
        before()
        os.sync()
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        seconds.append(time.perf_counter() - started)
        assert process.returncode == 0, command
    return statistics.median(seconds), peak / 1e6


def show(label, ours, theirs=None):
    beside = f"; beside {theirs[0]:.1f} s, {theirs[1]:.0f} MB: {theirs[0] / ours[0]:.1f}x" if theirs else ""
    print(f"{label}: {ours[0]:.2f} s, {ours[1]:.0f} MB{beside}")
