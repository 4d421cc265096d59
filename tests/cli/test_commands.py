import json
import shlex
import subprocess
import sys

import pytest
import yaml

from tests.support.command import ROOT, trinity_ops
from tests.support.plans import plan_for
from trinity_ops.cli.commands.stages import configure
from trinity_ops.cli.flags import options_from
from trinity_ops.cluster.ray_internals import count_local_gpus
from trinity_ops.config.checkpoint_options import CheckpointOptions
from trinity_ops.config.options import TRINITY_KEYS, Options, option_schemas
from trinity_ops.config.site import Site, load_site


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
        ("run", "Name a benchmark: alfworld, countdown"),
        ("score gsm8k nowhere.jsonl", "nowhere.jsonl: No such file or directory"),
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
        ("merge .", "Name the folder to merge into"),
        ("serve /nowhere", "no model folder"),
        ("analyze nowhere.jsonl", "no file or folder"),
        ("analyse x", "Did you mean 'analyze'"),
        ("doctor --profile cpu", "go with --local"),
        ("runs", "no store at"),
        ("prune", "No retention is set"),
        ("run countdown --checkpoint . --lr 1e-5", "lr is for training"),
        ("run countdown --checkpoint . --steps first", "steps"),
        ("run countdown --checkpoint /usr/nowhere/run", "/usr has no nowhere"),
        ("prepare countdown --checkpoint /etc/passwd", "is a file"),
        ("run lm_eval_gsm8k", "Give it a --checkpoint"),
        ("run countdown gsm8k", "for scoring a --checkpoint"),
        ("evaluate countdown --base-url u --model m --out o --weights ../x=y", "LABEL=MODEL"),
    ],
)
@pytest.mark.lengthy
def test_bad_input_gives_one_line(tmp_path, arguments, message):
    done = trinity_ops(*arguments.split(), cwd=tmp_path)
    assert done.returncode != 0 and done.stdout == ""
    assert message in done.stderr and done.stderr.count("\n") == 1, done.stderr


@pytest.mark.parametrize("arguments", ["run countdown", "up", "doctor --local"])
def test_without_a_gpu_the_flag_is_named_at_once(tmp_path, arguments):
    if count_local_gpus():
        pytest.skip("this machine has a GPU")
    assert "--profile cpu" in trinity_ops(*arguments.split(), cwd=tmp_path, timeout=30).stderr


def test_the_light_commands_import_nothing_heavy():
    modules = "trinity_ops.cli.commands.store, trinity_ops.stages.merge.merge, trinity_ops.stages.analyze.analyze"
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not {"torch", "ray", "trinity", "airflow", "scipy", "matplotlib", "datasets"}.intersection(loaded.split())


@pytest.mark.parametrize(("model", "page"), [(Options, "configuration"), (CheckpointOptions, "checkpoints")])
def test_the_reference_table_is_the_options_model(model, page):
    table = "\n".join(f"| `{name}` | {schema['description']} |" for name, schema in option_schemas(model).items())
    assert table in (ROOT / f"docs/reference/{page}.md").read_text(), f"{page}.md should hold:\n{table}"


def test_every_option_is_a_flag_a_conf_key_and_a_site_setting(tmp_path):
    options = {"profile": "gpu", "total_steps": 7, "lr": 2e-6, "critic_lr": 3e-5, "seed": 5, "model_path": "a/model"}
    options |= {
        "critic_model_path": "a/critic",
        "taskset_path": "a/tasks",
        "eval_taskset_path": "a/test",
        "node_num": 3,
    }
    options |= {"gpu_per_node": 4, "vllm_tp_size": 2, "explorer_trainer_ratio": 1.0, "engine_type": "sglang"}
    options |= {"trainer_strategy": "fsdp", "sync_interval": 3, "sync_offset": 1, "sync_style": "explorer_driven"}
    options |= {
        "eval_limit": 9,
        "eval_samples": 2,
        **{"eval_temperature": 0.5, "eval_top_p": 0.9, "eval_top_k": 5, "eval_max_tokens": 64},
        "group": "sweep",
        "label": "a try",
        "overrides": {"algorithm.repeat_times": 8},
    }
    assert option_schemas().keys() - options.keys() == {"vllm_engine_num", "code"}  # the first excludes the ratio

    flags = [f"--{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in options.items()]
    given = configure.make_context("configure", ["countdown", *flags, "--code=vllm=0.22"]).params
    options["code"] = {"vllm": "0.22"}
    (tmp_path / "site.yaml").write_text(json.dumps({"benchmarks": {"countdown": {"options": options}}}))
    plans = [
        Site().plan("countdown", options_from({name: given[name] for name in option_schemas()})),
        plan_for("countdown", **options),
        plan_for("countdown", load_site(tmp_path / "site.yaml")),
    ]
    assert plans[0] == plans[1] == plans[2]
    assert all(plans[0].trinity[key] == options[name] for name in options for key in TRINITY_KEYS.get(name, ()))
    assert plans[0].trinity["explorer.rollout_model.engine_num"] == 4
    assert (plans[0].tasks.train.path, plans[0].evaluation.limit, plans[0].evaluation.samples) == ("a/tasks", 9, 2)
