"""The README's commands, outside the checkout."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.command import ROOT
from tests.support.deployment import UV

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_countdown(tmp_path, source):
    (commands,) = re.findall(r"```sh\n([^`]*\$SOURCE[^`]*)```", (ROOT / "README.md").read_text())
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
