"""`trinity-ops evaluate` beside lm-evaluation-harness, on a server that answers at once.

Give it a folder with GSM8K's train.jsonl and test.jsonl.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.perf import gsm8k_server
from tests.perf.timing import measure, show
from tests.support.external import gsm8k_for_lm_eval
from tests.support.ports import free_ports

SAMPLES = 10


def lm_eval(base_url, model, out, *more):
    settings = f"--model_args=model={model},base_url={base_url}/chat/completions,num_concurrent=64,timeout=1800"
    task = ["--tasks=gsm8k", "--num_fewshot=0", "--apply_chat_template", "--log_samples", f"--output_path={out}"]
    return ["lm_eval", "--model=local-chat-completions", settings, *task, *more]


def compare(data, url, samples, runs):
    """lm-evaluation-harness scores one reply to a task, so it gets each task as many times as we sample it."""
    train, test = ((data / f"{split}.jsonl").read_text() for split in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        gsm8k_for_lm_eval(Path(scratch), {"train": train, "test": test * samples})
        ours = ["trinity-ops", "evaluate", "gsm8k", f"--base-url={url}", "--model=m", f"--out={scratch}/ours"]
        ours += [f"--eval-taskset-path={data}/test.jsonl", f"--eval-samples={samples}"]
        # In the user's cache, `datasets` would take any earlier folder of that name for this one.
        env = os.environ | {"HF_DATASETS_CACHE": f"{scratch}/cache"}
        timings = [measure(each, runs, cwd=scratch, env=env) for each in (ours, lm_eval(url, "m", "theirs"))]
        show(f"{len(test.splitlines()) * samples:,} episodes", *timings)


if __name__ == "__main__":
    data, (port,) = Path(sys.argv[1]).absolute(), free_ports(1)
    with subprocess.Popen([sys.executable, gsm8k_server.__file__, data / "test.jsonl", str(port)]) as server:
        try:
            time.sleep(2)
            for samples, runs in ((1, 3), (SAMPLES, 1)):
                compare(data, f"http://127.0.0.1:{port}/v1", samples, runs)
        finally:
            server.terminate()
