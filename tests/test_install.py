"""The README's commands, outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import ROOT
from tests.support.deployment import UV
from trinity_ops.base.models import weights_digest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_countdown(tmp_path, source):
    (commands,) = re.findall(r"```sh\n([^`]*\$SOURCE[^`]*)```", (ROOT / "README.md").read_text())
    commands = f"{commands.rstrip()} --total-steps=1 --eval-limit=4"  # another test shows that it learns
    location = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        location = next(tmp_path.glob("*.whl")).as_uri()
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    others = (folder for folder in env["PATH"].split(":") if not Path(folder, "trinity-ops").exists())
    env |= {"SOURCE": location, "PATH": ":".join([*others, str(Path(UV).parent)])}
    done = subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert ": new: solved" in done.stdout and any(tmp_path.glob(".trinity-ops/store/countdown/*/manifest.json"))
    print(done.stderr[-6000:], done.stdout)


def test_the_base_install_works_with_the_numpy_that_airflow_pins(tmp_path):
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, tmp_path], check=True)
    pins = ["numpy==1.26.4", "pyarrow==18.1.0"]
    subprocess.run([UV, "pip", "install", "--quiet", "--python", tmp_path, ROOT, *pins], check=True)

    def run(python, *arguments):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output([python, *arguments], env=env, cwd=tmp_path, text=True)

    old = tmp_path / "bin/python"
    assert run(old, "-c", "import numpy, trinity_ops.pipeline; print(numpy.__version__)") == "1.26.4\n"
    dumps = sorted((ROOT / "tests/data/rollouts").iterdir())
    for dump in dumps:
        command = ["-m", "trinity_ops", "analyze", dump, "--json"]
        assert run(old, *command) == run(sys.executable, *command)
    checkpoint = ROOT / "tests/data/checkpoints/torch26-fsdp2"
    for python, out in ((old, "old"), (sys.executable, "new")):
        run(python, "-m", "trinity_ops", "merge", checkpoint, out)
    assert dumps and weights_digest(tmp_path / "old") == weights_digest(tmp_path / "new")
