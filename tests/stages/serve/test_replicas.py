"""Where replicas go, and real ones on two Ray nodes."""

import json
import shutil
import time
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from tests.support.command import eventually, watched
from trinity_ops.cli.embedded.ray_nodes import ray_head, ray_worker
from trinity_ops.config.gpu_split import ClusterShape
from trinity_ops.config.options import Options
from trinity_ops.config.run_plan import plan_checkpoint, plan_training
from trinity_ops.config.server_settings import ServerSettings, evaluation_hours
from trinity_ops.config.site import Site
from trinity_ops.records.episode import read_episodes
from trinity_ops.stages.serve.on_cluster import _is_unused
from trinity_ops.stages.serve.replicas import choose_nodes


@given(st.dictionaries(st.text(), st.integers(0, 8)), st.integers(1, 4), st.integers(1, 8), st.integers(1, 4))
def test_replicas_fill_the_best_nodes_and_never_more_than_is_free(free, most_nodes, replicas_each, tp_size):
    chosen = Counter(choose_nodes(free, most_nodes, replicas_each, tp_size))
    assert len(chosen) <= most_nodes
    assert all(count <= replicas_each and count * tp_size <= free[node] for node, count in chosen.items())
    room = sorted(min(replicas_each, gpus // tp_size) for gpus in free.values())
    assert chosen.total() == sum(room[-most_nodes:])


def test_a_lone_replica_leaves_an_empty_node_whole():
    assert choose_nodes({"empty": 8, "busy": 3, "full": 0}, 1, 1, 2) == ["busy"]


def test_a_run_serves_on_the_gpus_that_it_trained_on():
    plan = plan_training(Site().plan("gsm8k", Options(node_num=4, vllm_tp_size=2)))
    assert ServerSettings.of(plan).shape(2) == (4, 8) and evaluation_hours(plan, 2) == 12


@pytest.mark.parametrize(
    ("options", "checkpoints", "shape"),
    [
        ({}, 1, (1, 8)),
        ({}, 9, (2, 8)),
        ({}, 200, (4, 8)),
        ({"tp_size": 4}, 5, (3, 8)),
        ({"node_num": 3, "gpu_per_node": 2}, 1, (3, 2)),
        ({"benchmarks": "lm_eval_gsm8k"}, 3, (1, 3)),
        ({"profile": "cpu"}, 200, (1, 1)),
    ],
)
def test_checkpoints_take_of_the_sites_gpus_what_they_keep_busy(options, checkpoints, shape):
    given = {"checkpoint": "c", "benchmarks": "gsm8k"} | options
    plan = plan_checkpoint(Site(node_num=4, gpu_per_node=8), given, "the test")
    (server := ServerSettings.of(plan)).fit_to(plan, checkpoints)
    assert server.cluster == ClusterShape(*shape)
    assert evaluation_hours(plan, checkpoints) >= 2 * checkpoints


@pytest.fixture(scope="module")
def two_steps(smol_model, tmp_path_factory):
    """SmolLM2 as a checkpoint, and a second step that gives other replies."""
    folder, weights = tmp_path_factory.mktemp("saved"), load_file(smol_model / "model.safetensors")
    torch.manual_seed(0)
    for step in (1, 2):
        actor = folder / f"global_step_{step}/actor"
        shutil.copytree(smol_model, actor / "huggingface", ignore=shutil.ignore_patterns("*.safetensors"))
        state = {name: each.float() + 0.01 * (step - 1) * torch.randn(each.shape) for name, each in weights.items()}
        state["lm_head.weight"] = state["model.embed_tokens.weight"]
        torch.save(state, actor / "model_world_size_1_rank_0.pt")
    return folder


def vllm_under(*children):
    everything = [each for child in children for each in psutil.Process(child.process.pid).children(recursive=True)]
    return [each for each in everything if "vllm" in " ".join(each.cmdline()).lower()]


@pytest.mark.stack
@pytest.mark.slow
def test_two_real_replicas_on_two_nodes_score_as_one_even_if_a_node_is_lost(two_steps, tmp_path):
    def score(name, nodes, *more):
        (folder := tmp_path / name).mkdir()
        flags = [f"--checkpoint={two_steps}", "--steps=all", f"--node-num={nodes}", f"--ray-url={head.url}", *more]
        flags += ["--profile=cpu", "--eval-limit=60"]
        return watched("run", "countdown", *flags, folder=folder, env={"RAY_AUTH_TOKEN": head.token})

    def results(command):
        assert command.process.wait(400) == 0, command.output
        (folder,) = command.folder.glob("home/store/*/*/evaluation/countdown")
        replies = {
            (path.stem, each.task): each.messages[-1]["content"]
            for path in folder.glob("*.jsonl")
            for each in read_episodes(path)
        }
        scores = json.loads((folder / "scores.json").read_text())
        return scores["replicas"], (scores["models"], replies)

    with ray_head(tmp_path / "head.log", logical_gpus=1) as head, ExitStack() as second_node:
        worker = second_node.enter_context(ray_worker(tmp_path / "worker.log", 1, head.address, head.token))
        worker.wait_until(lambda: head.count_nodes() == 2, 120)
        with score("one", 1) as command:
            replicas, alone = results(command)
        _, replies = alone
        assert replicas == 1 and any(replies["step_1", task] != replies["step_2", task] for task in range(60))

        with score("two", 2) as command:
            assert results(command) == (2, alone)
        assert "2 replica(s) on 2 node(s)" in command.output
        assert all(f"Swap proven on replica {number}" in command.output for number in (1, 2))
        assert vllm_under(head.child, worker) == []

        with score("lost", 2) as command:
            for number in (1, 2):
                command.wait_for(f"Swap proven on replica {number}", 300)
            second_node.close()
            assert results(command) == (2, alone)
        assert "Its unfinished episodes will run again" in command.output
        assert command.output.count("running 60 episodes") == 2  # no retry

        with score("killed", 1) as command:
            command.wait_for("serve: Ready after", 300)
            everything = psutil.Process(head.child.process.pid).children(recursive=True)
            servers = vllm_under(head.child)
            next(each for each in everything if "--start-on-base" in each.cmdline()).kill()
            assert servers
            eventually(lambda: not any(each.is_running() for each in servers), 20)


def test_a_server_counts_as_used_while_an_evaluation_writes_its_log(tmp_path):
    long_ago = time.time() - 100
    assert _is_unused(tmp_path, 50, long_ago) and not _is_unused(tmp_path, None, long_ago)
    (tmp_path / "evaluate.log").touch()
    assert not _is_unused(tmp_path, 50, long_ago)
