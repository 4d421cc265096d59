import os
import re
import shutil
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress


def measure(command, runs=3, before=lambda: None, **settings):
    """The median wall time of a whole process in seconds, and its peak memory in MB. A first run warms the caches."""
    seconds, peak = [], 0

    def watch(process):
        nonlocal peak
        with suppress(OSError, IndexError):
            while True:
                with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
                    peak = max(peak, 1024 * int(status.read().split("VmHWM:")[1].split()[0]))
                time.sleep(0.02)

    for _ in range(runs + 1):
        before()
        os.sync()
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **settings
        )
        threading.Thread(target=watch, args=(process,), daemon=True).start()
        errors = process.communicate()[1]
        seconds.append(time.perf_counter() - started)
        assert process.returncode == 0, errors.decode()[-2000:]
    return statistics.median(seconds[1:] or seconds), peak / 1e6


def after_imports(command, runs=3, **settings):
    """The median wall time of a Python command, less what its own process spent importing."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        profiled = [sys.executable, "-X", "importtime", shutil.which(command[0]), *command[1:]]
        errors = subprocess.run(profiled, capture_output=True, text=True, check=True, **settings).stderr
        importing = sum(map(int, re.findall(r"import time: +(\d+) \|", errors))) / 1e6
        seconds.append(time.perf_counter() - started - importing)
    return statistics.median(seconds)


def show(label, ours, theirs=None):
    beside = f"; beside {theirs[0]:.2f} s, {theirs[1]:.0f} MB: {theirs[0] / ours[0]:.2f}x" if theirs else ""
    print(f"{label}: {ours[0]:.2f} s, {ours[1]:.0f} MB{beside}", flush=True)
