"""`trinity-ops merge` beside verl's merger, to bfloat16: Qwen2.5's shapes and a Qwen3-MoE, float32 on four ranks.

Give it some of 0.5b, 0.5b-columns, 1.5b, 1.5b-columns and moe-1b. Default: all.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.perf.timing import measure, show
from tests.support.models import copy_tokenizer
from tests.support.save_checkpoints import FULL_SIZE
from trinity_ops.base.models import fetch_model


def timed(command, clear, runs):
    """Return what `measure` gives, and a run's mean processor time, which other work on the machine changes less."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measured = measure(command, runs, before=clear)
    return measured, (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / (runs + 1)


for layout in sys.argv[1:] or FULL_SIZE:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "tests.support.save_checkpoints", scratch, layout], check=True)
        actor, out = Path(scratch, layout, "global_step_1/actor"), Path(scratch, "out")
        copy_tokenizer(fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct"), actor / "huggingface")
        (actor / "fsdp_config.json").write_text('{"FSDP_version": 2, "world_size": 4}')
        verl = [sys.executable, "-m", "verl.model_merger", "merge", "--backend=fsdp", f"--local_dir={actor}"]
        clear = partial(shutil.rmtree, out, ignore_errors=True)
        ours, our_cpu = timed(["trinity-ops", "merge", actor, out], clear, runs=3)
        theirs, their_cpu = (None, None) if "columns" in layout else timed([*verl, f"--target_dir={out}"], clear, 2)
        show(layout, ours, theirs)
        beside = f"; beside {their_cpu:.2f} s: {their_cpu / our_cpu:.2f}x" if their_cpu else ""
        print(f"  processor time: {our_cpu:.2f} s{beside}", flush=True)
