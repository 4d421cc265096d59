import shlex
import subprocess
import sys

import pytest
import yaml

from tests.support.command import ROOT, trinity_ops
from trinity_ops.config.options import option_schemas
from trinity_ops.local.ray_nodes import count_gpus


def test_a_bench_py_command_line_carries_over(tmp_path):
    flags = shlex.split("--model_path some/model --vllm_tp_size 2 --engine_num 2 --lr 2e-6 --sync-interval 4")
    overrides = ["--overrides", "algorithm.repeat_times=8", "--overrides", "model.custom_chat_template=a: b # c"]
    done = trinity_ops("configure", "Countdown", "--dry-run", *flags, *overrides, cwd=tmp_path)
    config = yaml.safe_load(done.stdout)
    assert config["model"].items() >= {"model_path": "some/model", "custom_chat_template": "a: b # c"}.items()
    assert config["explorer"]["rollout_model"].items() >= {"tensor_parallel_size": 2, "engine_num": 2}.items()
    assert (config["algorithm"]["optimizer"]["lr"], config["algorithm"]["repeat_times"]) == (2e-6, 8)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("configure countdwn --dry-run", "Did you mean 'countdown'"),
        ("run countdown --total-step 2", "--total-steps"),
        ("run countdown --lr -1", "lr: Input should be greater than 0"),
        ("run countdown --overrides batch", "KEY=VALUE"),
        ("run countdown --site nowhere.yaml", "Cannot read nowhere.yaml"),
        ("run countdown --profile cpu --node-num 2", "node_num cannot be more"),
        ("run countdown --dlc", "needs RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT, RAY_AUTH_TOKEN"),
        ("score frozenlake rows.jsonl", "has no verifier"),
        ("configure countdown --store gs://bucket", "neither a folder nor an s3://"),
        ("train .", "not a configured run"),
        ("merge nowhere out", "no checkpoint folder"),
        ("serve /nowhere", "no model folder"),
        ("analyze nowhere.jsonl", "No such file"),
        ("evaluate countdown --base-url u --model m --out o --weights ../x=y", "LABEL=MODEL"),
    ],
)
def test_bad_input_gives_one_line(tmp_path, arguments, message):
    done = trinity_ops(*arguments.split(), cwd=tmp_path)
    assert done.returncode != 0 and done.stdout == ""
    assert message in done.stderr and done.stderr.count("\n") == 1, done.stderr


@pytest.mark.parametrize("arguments", ["run countdown", "up"])
def test_without_a_gpu_the_flag_is_named_at_once(tmp_path, arguments):
    if count_gpus():
        pytest.skip("this machine has a GPU")
    assert "--profile cpu" in trinity_ops(*arguments.split(), cwd=tmp_path, timeout=30).stderr


def test_the_light_commands_import_nothing_heavy():
    modules = (
        "trinity_ops.cli, trinity_ops.checkpoints.merge, trinity_ops.rollouts.analysis, trinity_ops.results.verdict"
    )
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not {"torch", "ray", "trinity", "airflow", "scipy", "matplotlib", "datasets"}.intersection(loaded.split())


def test_the_reference_table_is_the_options_model():
    table = "\n".join(f"| `{name}` | {schema['description']} |" for name, schema in option_schemas().items())
    assert table in (ROOT / "docs/configuration.md").read_text(), f"docs/configuration.md should hold:\n{table}"
