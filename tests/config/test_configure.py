import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.support.plans import countdown
from trinity_ops.config import tasksets
from trinity_ops.config.benchmark import TaskSource
from trinity_ops.config.configure import configure
from trinity_ops.config.run import Run
from trinity_ops.config.trinity_check import check_config
from trinity_ops.errors import OpsError

TASKSET = "buffer.explorer_input.taskset"


@pytest.fixture
def configured(tmp_path, tiny_model):
    def run(**options):
        configure(countdown(**{"profile": "cpu", "model_path": str(tiny_model)} | options), tmp_path / "run", None)
        return Run.load(tmp_path / "run")

    return run


def test_the_run_folder_has_a_checked_config_and_separate_tasks(configured, tiny_model):
    run = configured(lr=1e-5, total_steps=2)
    config = yaml.safe_load(run.folder.trinity_config.read_text())
    assert config["algorithm"]["optimizer"]["lr"] == 1e-5
    assert config["model"]["model_path"] == str(tiny_model)
    assert config["trainer"]["total_steps"] == run.steps == 2
    assert (run.training_tasks.rows, run.held_out_tasks["test"].rows, run.held_out_also_in_training) == (280, 100, 0)
    assert not run.folder.checkpoints.exists()


def test_trinity_accepts_the_gpu_profile(tmp_path, tiny_model):
    rows = tmp_path / "published.parquet"
    pq.write_table(pa.Table.from_pylist([{"nums": [n, 2, 3], "target": n + 5} for n in range(200)]), rows)
    plan = countdown(model_path=str(tiny_model), taskset_path=str(rows))
    plan.tasks.held_out["test"] = plan.tasks.train.model_copy(update={"rows": (190, 200)})
    configure(plan, tmp_path / "run", None)
    run = Run.load(tmp_path / "run")
    checked = check_config(run.folder.trinity_config)
    assert (checked.cluster.rollout_gpu_num, checked.cluster.trainer_gpu_num) == (3, 5)
    assert json.loads(next(tasksets.read_tasks(run.folder.training_tasks))["answer"]) == {
        "numbers": [0, 2, 3],
        "target": 5,
    }
    assert run.held_out_also_in_training == 10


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
        ({"overrides": {"algorithm.repeat_tims": 2}}, "Trinity rejects the config.*repeat_tims"),
        ({"overrides": {"algorithm.algorithm_type": "grop"}}, "Trinity rejects the config.*grop"),
    ],
)
def test_what_would_fail_on_the_gpus_fails_here(configured, tmp_path, options, message):
    with pytest.raises(OpsError, match=message):
        configured(**options)
    with pytest.raises(OpsError, match="not a configured run"):
        Run.load(tmp_path / "run")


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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a", "answer": "b"}\n', "has no question. It has: prompt, answer"),
        ("", "Cannot load"),
        ("{oops", "Cannot load"),
    ],
)
def test_a_bad_taskset_is_explained(tmp_path, text, message):
    (tmp_path / "tasks[1].jsonl").write_text(text)
    source = TaskSource(path=str(tmp_path / "tasks[1].jsonl"), convert=countdown().tasks.train.convert)
    with pytest.raises(OpsError, match=message):
        list(tasksets.load_tasks(source, ["question", "answer"]))
