"""What our own code costs where no model sets the pace."""

import json
import tempfile
from pathlib import Path

from tests.perf.timing import measure, show
from tests.support.scripted_server import scripted_server

show("configure --dry-run", measure(["trinity-ops", "configure", "guru_math", "--dry-run", "--node-num=4"]))

with tempfile.TemporaryDirectory() as scratch, scripted_server(lambda *_: "1 + 1") as server:
    for samples in (10, 100):
        target = [f"--base-url={server.base_url}", "--model=m", f"--out={scratch}", f"--eval-samples={samples}"]
        show(
            f"evaluate, {100 * samples} episodes",
            measure(["trinity-ops", "evaluate", "countdown", "--profile=cpu", *target]),
        )

    for count in (48_000, 480_000):  # the second is a night of Countdown on GPUs
        with (dump := Path(scratch, "dump.jsonl")).open("w") as file:
            for n in range(count):
                eid = {"batch": n // 480, "task": n // 5 % 96, "run": n % 5, "step": 0}
                row = {"eid": eid, "reward": n % 2, "metrics": {"score": n % 2}, "response_text": "word " * 300}
                print(json.dumps(row), file=file)
        show(f"analyze, {count} episodes", measure(["trinity-ops", "analyze", dump]))
