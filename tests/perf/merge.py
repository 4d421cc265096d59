"""`trinity-ops merge` beside verl's merger, to bfloat16. Give it one or more `actor` folders."""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.perf.timing import measure, show

for actor in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        verl = [sys.executable, "-m", "verl.model_merger", "merge", "--backend=fsdp", f"--local_dir={actor}"]
        commands = (["trinity-ops", "merge", actor, out], [*verl, f"--target_dir={out}"])
        results = [
            measure(command, before=lambda out=out: shutil.rmtree(out, ignore_errors=True)) for command in commands
        ]
    show(f"{sum(path.stat().st_size for path in Path(actor).glob('model_*.pt')) / 1e9:.1f} GB", *results)
