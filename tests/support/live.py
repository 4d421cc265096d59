"""A run that is still training: its folder, its made-up steps, and a job that reports them with the real writer.

As a program, this is that job. It takes its place in the real queue, and then trains up to each step that it reads.
"""

import json
import math
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from trinity_ops.cluster.answers import SENDER_VARIABLE, own_version
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.trinity_adapter.metrics_log import MetricsLog

HEARTBEAT_SECONDS = 0.1
OTHER_METRICS = 74


def step_metrics(step, chance, *, best=0.6, collapses_at=math.inf, others=OTHER_METRICS):
    learnt = 1 - math.exp(-step / 220)
    healthy = step < collapses_at
    fading = 1 if healthy else math.exp((collapses_at - step) / 12)
    return {
        "critic/score/mean": 0.08 + (best - 0.08) * learnt - 0.14 * (1 - fading) + chance.gauss(0, 0.012),
        "response_length/mean": 180 + 340 * learnt * (0.55 + 0.45 * fading) + chance.gauss(0, 9),
        "actor/pg_loss": chance.gauss(0.004, 0.006),
        "actor/grad_norm": math.exp(chance.gauss(-0.4 - 0.6 * learnt, 0.12)),
        "actor/entropy_loss": (1.1 - 0.6 * learnt) * (0.06 + 0.94 * fading) * chance.gauss(1, 0.03),
        "actor/kl_loss": (0.05 * learnt + 0.04 * (1 - fading)) * chance.gauss(1, 0.05),
        "time/train_step": 9.0,
        **{f"other/{number}": chance.random() for number in range(others)},
    }


def train(folder, steps, **shape):
    log, chance = MetricsLog(folder.metrics_log), random.Random(steps[0])
    for step in steps:
        log.append("trainer", step, step_metrics(step, chance, **shape))


def _finished_run(root, night, steps, **settings):
    from tests.support.nights import finished_run  # slow to import, and the job does not need it

    run = finished_run(root, night, **settings)
    run.training.steps = steps
    run.save()
    return run


def trained_run(root, night, steps, shape=None, **settings):
    """A run folder that is ready to be published, with made-up curves of `steps` steps."""
    run = _finished_run(root, night, steps, **settings)
    chance = random.Random(night)
    shape = {"best": chance.gauss(0.6, 0.012)} | (shape or {})
    by_step = {step: step_metrics(step, chance, **shape) for step in range(1, steps + 1)}
    rounded = {step: {name: float(f"{v:.6g}") for name, v in values.items()} for step, values in by_step.items()}
    run.folder.training_metrics.write_text(json.dumps({"trainer": rounded}))
    result = json.loads(run.folder.training_result.read_text())
    run.folder.training_result.write_text(json.dumps(result | {"steps": steps}))
    return run


def configured_run(root, night, store, steps=1000, **settings):
    """A run folder as `configure` leaves it. `store` is a path or a URL."""
    run = _finished_run(root, night, steps, **settings)
    for made_later in (run.folder.training, run.folder.timings, run.folder.evaluation):
        shutil.rmtree(made_later)
    run.store = str(store)
    run.save()
    return run


class Job:
    def __init__(self, process):
        self.process = process

    def tell(self, line):
        """A number is the step to train up to. Any other line goes into Trinity's log."""
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def training_job(run, origin, env=None, collapses_at=math.inf):
    sender = json.dumps({"job_id": "job", "version": own_version(), "origin": origin})
    command = [sys.executable, __file__, str(run.path), str(collapses_at)]
    variables = os.environ | {SENDER_VARIABLE: sender, "PYTHONSAFEPATH": "1"} | (env or {})
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=variables) as process:
        try:
            yield Job(process)
        finally:
            process.kill()


def _run_as_job(folder, collapses_at):
    from trinity_ops.cli.invocation import invocation, log
    from trinity_ops.cluster import leases
    from trinity_ops.stages.publish import live

    live.HEARTBEAT_SECONDS = leases.POLL_SECONDS = HEARTBEAT_SECONDS
    invocation.check_version()
    invocation.begin("train", folder.path, None)
    with invocation.holding_lease() as lease:
        lease.wait(8, lambda: 8)
        log.info("Starting Trinity")
        done = 0
        for line in sys.stdin:
            if line.strip().isdigit():
                train(folder, range(done + 1, int(line) + 1), collapses_at=collapses_at)
                log.info("step %d", done := int(line))
            else:
                with folder.trinity_log.open("a") as file:
                    file.write(line)
    invocation.answer({})


if __name__ == "__main__":
    _run_as_job(RunFolder(Path(sys.argv[1])), float(sys.argv[2]))
