"""The gpu profile on a real Ray whose GPUs are only logical, with a scripted driver."""

import json
import os

import pytest

from tests.support.acquiring import on_cluster
from tests.support.command import trinity_ops
from tests.support.plans import countdown
from trinity_ops.cli.embedded.ray_nodes import ray_head
from trinity_ops.config.run_plan import plan_training
from trinity_ops.stages.configure.configure import configure

pytestmark = pytest.mark.stack


def test_training_is_refused_before_trinity_starts(tmp_path, tiny_model, monkeypatch):
    for folder in ("tasks", "node"):
        (tmp_path / folder).mkdir()
    for split, numbers in {"train": range(100), "test": [200]}.items():
        rows = (json.dumps({"nums": [number, 2], "target": number + 2}) for number in numbers)
        (tmp_path / f"tasks/{split}.jsonl").write_text("\n".join(rows))
    options = {"model_path": str(tiny_model), "taskset_path": str(tmp_path / "tasks"), "gpu_per_node": 2}
    # verl needs flash-attn even so.
    without_it = {"use_remove_padding": False, "trainer_config.model.override_config.attn_implementation": "sdpa"}
    plan = countdown(**options, total_steps=1, overrides={f"trainer.{key}": each for key, each in without_it.items()})
    run = configure(plan_training(plan), tmp_path / "runs/run", None)
    driver, library = tmp_path / "node/nvidia-smi", tmp_path / "node/flash_attn.py"
    driver.write_text("#!/bin/sh\necho 1\n")
    driver.chmod(0o755)
    for variable in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(variable, str(tmp_path / "node"), prepend=os.pathsep)

    with ray_head(tmp_path / "ray.log", logical_gpus=2) as head:
        env = on_cluster(head)
        library.write_text("raise ImportError('undefined symbol')")
        assert "needs flash-attn, which does not load" in trinity_ops("train", run.path, env=env).stderr
        library.write_text("")
        assert "cannot fit GPUs" in trinity_ops("train", run.path, env=env).stderr
    assert not run.folder.trinity_log.exists()
