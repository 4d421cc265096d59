import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from safetensors.numpy import save_file

from tests.support.plans import countdown, plan_for
from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import RENAMED_WITHOUT_RULES
from trinity_ops.benchmarks import tasksets
from trinity_ops.config.run_plan import plan_training
from trinity_ops.config.server_settings import ServerSettings
from trinity_ops.config.site import Site
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.stages.configure.configure import configure
from trinity_ops.store.run_record import load_run
from trinity_ops.trinity_adapter.config_file import render
from trinity_ops.trinity_adapter.validation import check_config, workflow_and_reward

TASKSET = "buffer.explorer_input.taskset"


@pytest.fixture
def configured(tmp_path, tiny_model):
    def run(**options):
        plan = countdown(**{"profile": "cpu", "model_path": str(tiny_model)} | options)
        configure(plan_training(plan), tmp_path / "run", None)
        return load_run(tmp_path / "run")

    return run


def test_the_run_folder_has_a_checked_config_and_separate_tasks(configured, tiny_model):
    run = configured(lr=1e-5, total_steps=2)
    config = yaml.safe_load(run.folder.trinity_config.read_text())
    assert config["algorithm"]["optimizer"]["lr"] == 1e-5
    assert config["model"]["model_path"] == str(tiny_model)
    assert config["trainer"]["total_steps"] == run.training.steps == 2
    assert (run.training.tasks.rows, run.held_out["countdown"]["test"].rows) == (280, 100)
    assert run.training.held_out_also_in_training == {}
    assert not run.folder.checkpoints.exists()


@pytest.mark.parametrize(("nodes", "gpus"), [(1, 1), (1, 8), (2, 8), (4, 8)])
@pytest.mark.parametrize("benchmark", Site().benchmark_names())
def test_trinity_accepts_each_gpu_profile(tmp_path, tiny_model, benchmark, nodes, gpus):
    plan = plan_for(benchmark, model_path=str(tiny_model), node_num=nodes, gpu_per_node=gpus)
    (tmp_path / "config.yaml").write_text(render(plan, RunFolder(tmp_path), {}))
    checked = check_config(tmp_path / "config.yaml")
    workflow_and_reward(plan)
    assert checked.model.max_model_len == ServerSettings.of(plan_training(plan)).max_model_len
    assert checked.mode == ("colocate" if gpus == 1 else "both")
    assert checked.cluster.rollout_gpu_num + checked.cluster.trainer_gpu_num == max(2, nodes * gpus)
    assert checked.buffer.train_batch_size % checked.cluster.trainer_gpu_num == 0


def test_a_prepared_folder_brings_its_own_held_out_tasks_and_overlap_is_reported(configured, tmp_path):
    (tmp_path / "data").mkdir()
    for split, numbers in {"train": range(20), "test": [30, 19, 31, 2]}.items():
        rows = [{"nums": [n, 2, 3], "target": n + 5} for n in numbers]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"data/{split}.parquet")
    run = configured(taskset_path=str(tmp_path / "data"))
    first = next(tasksets.read_tasks(run.folder.training_tasks))
    assert json.loads(first["answer"]) == {"numbers": [0, 2, 3], "target": 5}
    assert run.training.held_out_also_in_training == {"test": [1, 3]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_path": "/no/such/model"}, "no model folder '/no/such/model'"),
        ({"taskset_path": "data/missing.jsonl"}, "no taskset 'data/missing.jsonl'"),
        ({"overrides": {f"{TASKSET}.default_workflow_type": "math_workflw"}}, "Did you mean 'math_workflow'"),
        ({"overrides": {f"{TASKSET}.default_reward_fn_type": "nowhere.Reward"}}, "No module named 'nowhere'"),
        (
            {"overrides": {f"{TASKSET}.default_reward_fn_type": "json.JSONDecoder"}},
            "not a subclass of Trinity's RewardFn",
        ),
        ({"overrides": {f"{TASKSET}.reward_fn_args.colour": 1}}, "reward_fn_args.*colour"),
        ({"eval_taskset_path": "/no/such/tasks"}, "no taskset '/no/such/tasks'"),
        ({"overrides": {"algorithm.repeat_tims": 2}}, "Trinity rejects the config.*repeat_tims"),
        ({"overrides": {"algorithm.algorithm_type": "grop"}}, "Trinity rejects the config.*grop"),
    ],
)
def test_what_would_fail_on_the_gpus_fails_here(configured, tmp_path, options, message):
    with pytest.raises(OpsError, match=message):
        configured(**options)
    with pytest.raises(OpsError, match="not a configured run"):
        load_run(tmp_path / "run")


def test_megatron_is_refused_on_a_cluster_that_lacks_it(tiny_model, tmp_path):
    plan = plan_for("frozen_lake", model_path=str(tiny_model), trainer_strategy="megatron")
    with pytest.raises(OpsError, match="needs megatron-core and mbridge"):
        configure(plan_training(plan), tmp_path / "run", None)


def test_a_model_without_weights_is_refused(configured, tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "hollow", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(OpsError, match=r"has no .*safetensors"):
        configured(model_path=str(tmp_path / "hollow"))


def test_configuring_again_keeps_the_earlier_results_aside(configured):
    folder = configured().folder
    folder.model.mkdir()
    (folder.model / "weights").write_text("hours of work")
    configured(lr=1e-4)
    assert not folder.model.exists()
    assert (folder.path / "earlier_tries/1/model/weights").read_text() == "hours of work"


def test_a_disk_that_the_checkpoints_would_fill_is_refused(configured, monkeypatch):
    real = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: real._replace(free=1000))
    with pytest.raises(OpsError, match=r"needs at least .* GB for 3 checkpoint\(s\) and the merged model"):
        configured(total_steps=10, overrides={"trainer.save_interval": 2})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: real._replace(total=0, free=0))
    assert configured(total_steps=10).training.steps == 10


def test_a_reward_that_raises_is_found_by_the_scripted_episode(configured):
    with pytest.raises(OpsError, match="A scripted episode on the first task of test failed"):
        configured(overrides={f"{TASKSET}.default_reward_fn_type": "tests.support.faults.RewardThatRaises"})


@pytest.mark.parametrize(
    ("model_type", "message"),
    [("qwen3_moe", "vLLM would skip them"), (min(RENAMED_WITHOUT_RULES), "could not be scored")],
)
def test_a_model_that_could_not_be_served_or_merged_is_not_trained(
    configured, tiny_model, tmp_path, model_type, message
):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "config.json").write_text(json.dumps({"model_type": model_type}))
    save_file({"model.layers.0.mlp.experts.down_proj": np.zeros(2)}, model / "model.safetensors")
    (tasks := tmp_path / "tasks.csv").write_text('nums,target\n"[1, 2]",3\n')
    with pytest.raises(OpsError, match=message):
        configured(profile="gpu", model_path=str(model), eval_taskset_path=str(tasks))
