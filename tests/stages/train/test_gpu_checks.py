import os

import pytest

from tests.support.plans import plan_for
from trinity_ops.config.footprint import Footprint
from trinity_ops.stages.train import gpu_checks


@pytest.fixture
def problem_on(tmp_path, monkeypatch):
    def find(mebibytes, billions, **options):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{mebibytes}'\necho '{mebibytes}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return gpu_checks.memory_problem(Footprint(plan_for("guru_math", **options), int(billions * 1e9), 0))

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return find


def test_the_largest_published_run_fits_its_eight_gpus(problem_on):
    assert problem_on(81559, 7.6) is None


def test_a_model_that_cannot_fit_is_named_with_the_way_out(problem_on):
    assert "trainer needs over 122 GB on each of its 1" in problem_on(81559, 7.6, gpu_per_node=1)
    assert problem_on(81559, 7.6, gpu_per_node=1, overrides={"trainer.offload_policy": True}) is None
    assert "engine needs over 160 GB on each. Raise vllm_tp_size" in problem_on(81559, 72, node_num=8)
    assert problem_on(81559, 72, node_num=8, vllm_tp_size=4) is None


def test_memory_that_the_driver_does_not_tell_is_not_taken_for_none(problem_on):
    assert problem_on("[N/A]", 72) is None


def test_a_build_for_another_torch_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol: _ZN3c10')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "does not load (undefined symbol: _ZN3c10)" in gpu_checks.flash_attention_problem()
