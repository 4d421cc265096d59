"""A run on a commit of Trinity whose environment is cached, beside a run on the installed code. Nothing is trained."""

import resource
import sys
import tempfile
from pathlib import Path

from tests.perf.timing import measure, show
from tests.support.repositories import trinity_repository

RUNS = 2
# What a stage's command does before its own work. Each of Trinity's actors then pays for the same imports.
START = """
import gc, importlib, os, pathlib, sys
gc.disable()
from trinity_ops.cli.flags import use_code_of
use_code_of(pathlib.Path(sys.argv[1]))
for module in sys.argv[2:]:
    importlib.import_module(module)
os._exit(0)
"""
# No other stage of a training run uses the code under test.
STARTS = {
    "train": ["trinity_ops.stages.train.train", "trinity.cli.launcher"],
    "serve": ["trinity_ops.cli.commands.evaluation"],
    "evaluate": ["trinity_ops.cli.commands.evaluation", "trinity.common.workflows.workflow"],
}


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare(label, on_commit, installed):
    """Return how much longer the command on the commit takes."""
    times, cpu = [], []
    for command in (on_commit, installed):
        before = cpu_seconds()
        times.append(measure(command, RUNS))
        cpu.append((cpu_seconds() - before) / (RUNS + 1))
    show(f"{label} ({cpu[0]:.2f} s of CPU, beside {cpu[1]:.2f} s)", *times)
    return times[0][0] - times[1][0]


def main(scratch):
    repository = trinity_repository(scratch / "trinity", breaking=0)
    code = f"--code=trinity-rft={repository.path}@main"

    def configure(name, *flags):
        return ["trinity-ops", f"--run-dir={scratch}/runs/{name}", "configure", "countdown", "--profile=cpu", *flags]

    show("the first configure, which installs the commit", measure(configure("first", code), 0))
    on_commit, installed = scratch / "runs/commit", scratch / "runs/installed"
    # Without its pins, each configure asks the repository where the branch is, as a new run does.
    anew = ["sh", "-c", 'rm -f "$0"; exec "$@"', on_commit / "code.json", *configure(on_commit.name, code)]
    longer = compare("configure", anew, configure(installed.name))
    for stage, modules in STARTS.items():
        commands = ([sys.executable, "-c", START, folder, *modules] for folder in (on_commit, installed))
        longer += compare(f"the start of {stage}", *commands)
    print(f"in all: {longer:+.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
