import json
import shutil
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file

from tests.support.architectures import CASES, merge_case
from tests.support.command import ROOT


@pytest.mark.slow
def test_vllms_own_load_weights_takes_every_tensor(architectures, tmp_path):
    folders = [tmp_path / name for name in ("qwen3_moe", "moe_lora_all_linear", "mixtral", "torchtitan_moe")]
    for folder in folders:
        merge_case(architectures, folder.name, folder)
    fused = shutil.copytree(folders[0], tmp_path / "fused")
    save_file(CASES["qwen3_moe"].model().state_dict(), fused / "model.safetensors")
    command = [sys.executable, "-m", "tests.support.load_in_vllm", *folders, fused]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    found = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    for folder in folders:
        squares = sum(each.double().square().sum().item() for each in load_file(folder / "model.safetensors").values())
        assert found[str(folder)] == {"unloaded": [], "squares": pytest.approx(squares, rel=1e-12)}
    assert len(found[str(fused)]["unloaded"]) == 4  # the experts of both layers, as the trainer names them
