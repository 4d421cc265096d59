"""The real `vllm serve` on the CPU patches, beside transformers."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import psutil
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.command import trinity_ops
from tests.support.megatron import save_megatron_step
from tests.support.plans import countdown
from trinity_ops.base.models import weights_digest
from trinity_ops.records.scores import Sampling, Scores
from trinity_ops.stages.evaluate.endpoint import Endpoint
from trinity_ops.stages.evaluate.served_model import ServedModel
from trinity_ops.stages.merge.merge import merge
from trinity_ops.stages.serve import guard
from trinity_ops.stages.serve.queue_gauge import waiting_requests
from trinity_ops.stages.serve.restarts import answers
from trinity_ops.stages.serve.serve import serving
from trinity_ops.stages.serve.swap import WeightSwapper

pytestmark = pytest.mark.stack

TEXT = "A lighthouse keeper counted 12 ships on Monday, 7 on Tuesday and none at all in the storm that followed. "
SECOND_STOP = 40_000  # a rare token, which only the generation config lists


@pytest.fixture(scope="module")
def model(smol_model, tmp_path_factory):
    """SmolLM2, with a generation config that would change every reply, and has a second stop token as Qwen's do."""
    folder = shutil.copytree(smol_model, tmp_path_factory.mktemp("model") / "hostile")
    hostile = {"repetition_penalty": 5.0, "max_new_tokens": 2, "top_k": 1, "eos_token_id": [2, SECOND_STOP]}
    (folder / "generation_config.json").write_text(json.dumps(hostile))
    return folder


@pytest.fixture(scope="module")
def server(model):
    with serving(str(model), model.parent / "vllm.log", profile="cpu") as server:
        yield server


def assert_agrees_with_transformers(server, folder, lengths):
    """Prompts of these lengths go in together, so that prefill, chunking, paging and decoding all mix."""
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT * 30)["input_ids"]

    def complete(length):
        request = {
            "model": server.name,
            "prompt": tokens[:length],
            "max_tokens": 6,
            "temperature": 0,
            "ignore_eos": True,
        }
        request |= {"echo": True, "logprobs": 0, "return_token_ids": True}
        return httpx.post(f"{server.base_url}/completions", json=request, timeout=120).json()["choices"][0]

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(complete, lengths))
    for length, reply in zip(lengths, replies, strict=True):
        sequence = torch.tensor(tokens[:length] + reply["token_ids"])
        with torch.no_grad():
            expected = reference(sequence[None]).logits[0, :-1].log_softmax(-1).gather(1, sequence[1:, None])[:, 0]
        assert reply["logprobs"]["token_logprobs"][1:] == pytest.approx(expected.tolist(), abs=5e-4)


def test_log_probabilities_match_transformers(server, model):
    assert_agrees_with_transformers(server, model, [3, 31, 32, 33, 70, 600])


def test_a_seed_fixes_the_sample_however_the_prompt_is_chunked(server):
    def sample(seed):
        request = {
            "model": server.name,
            "prompt": "Once. " + TEXT * 24,
            "max_tokens": 8,
            "temperature": 1,
            "seed": seed,
        }
        return httpx.post(f"{server.base_url}/completions", json=request, timeout=120).json()["choices"][0]["text"]

    assert sample(1) == sample(1)  # read in two chunks, and then from the prefix cache


def test_a_conversation_past_the_servers_context_is_unanswered_and_no_error(server):
    model = ServedModel(Endpoint(server.base_url, server.name, Sampling.of(countdown(), None)), 0, 2048)
    assert model.chat([{"role": "user", "content": TEXT * 100}])[0].response_text == ""
    assert model.truncated and not model.failure


def test_the_length_of_its_queue_is_read_from_its_metrics(server):
    root, secret = server.base_url.removesuffix("/v1"), guard.secret_headers(server.base_url, server.name)
    request = {"model": server.name, "prompt": ["Hello"] * 80, "max_tokens": 4, "ignore_eos": True}  # it batches 64
    seen = set()
    with ThreadPoolExecutor() as pool:
        answered = pool.submit(httpx.post, f"{server.base_url}/completions", json=request, timeout=120)
        while not wait([answered], timeout=0.1).done:
            seen.add(waiting_requests(httpx.get(f"{root}/metrics", headers=secret).text))
    assert 80 - 64 in seen and None not in seen


def test_ready_means_this_server_and_no_other(server):
    assert answers(server.base_url, server.name)
    assert not answers(server.base_url, "an-older-server")


@pytest.mark.slow
def test_the_generation_configs_sampling_changes_nothing(server, smol_model, tmp_path):
    arguments = ["--profile=cpu", "--eval-limit=6", f"--base-url={server.base_url}", f"--model={server.name}"]
    done = trinity_ops("evaluate", "countdown", *arguments, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    reference = transformers.AutoModelForCausalLM.from_pretrained(smol_model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol_model)
    episodes = [json.loads(line) for line in (tmp_path / "model.jsonl").read_text().splitlines()]
    assert len(episodes) == 6
    for *asked, answered in (episode["messages"] for episode in episodes):
        prefix = {"role": "assistant", "content": "<answer> "}
        prompt = tokenizer.apply_chat_template([*asked, prefix], continue_final_message=True, return_tensors="pt")
        reply = reference.generate(**prompt, max_new_tokens=6, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        assert answered["content"] == prefix["content"] + tokenizer.decode(reply, skip_special_tokens=True)


def test_a_reply_ends_on_each_stop_token_that_training_ends_on(server):
    request = {"model": server.name, "prompt": "Hello", "max_tokens": 4, "allowed_token_ids": [SECOND_STOP]}
    reply = httpx.post(f"{server.base_url}/completions", json=request, timeout=120).json()
    assert (reply["choices"][0]["stop_reason"], reply["usage"]["completion_tokens"]) == (SECOND_STOP, 1)


def test_vllm_is_told_not_to_use_the_sampler_that_needs_nvcc(server, monkeypatch):
    from vllm import envs

    (vllm, *_) = psutil.Process(server.child.process.pid).children()
    monkeypatch.setattr(os, "environ", vllm.environ())
    assert envs.environment_variables["VLLM_USE_FLASHINFER_SAMPLER"]() is False


def test_only_the_openai_routes_answer_without_the_secret(server, tmp_path):
    root, secret = server.base_url.removesuffix("/v1"), guard.secret_headers(server.base_url, server.name)
    routes = httpx.get(f"{root}/openapi.json", headers=secret).json()["paths"]
    assert {"/collective_rpc", "/invocations", "/reset_prefix_cache", "/sleep"} <= routes.keys()
    write = {"method": "save_sharded_state", "kwargs": {"path": str(tmp_path)}}
    with httpx.Client(base_url=root, headers={guard.SECRET_HEADER: "a guess"}) as stranger:
        for path in routes.keys() - guard.OPEN_ROUTES:
            assert {stranger.request(method, path, json=write).status_code for method in routes[path]} == {403}, path
    assert httpx.post(f"{root}/collective_rpc", json=write).status_code == 403
    assert list(tmp_path.iterdir()) == []
    assert httpx.post(f"{root}/tokenize", json={"prompt": "Hello"}).json()["count"] == 1


def test_the_secret_is_in_no_command_line_or_log_and_every_port_is_on_loopback(server):
    (secret,) = guard.secret_headers(server.base_url, server.name).values()
    processes = psutil.Process(server.child.process.pid).children(recursive=True)
    assert secret not in server.child.log.read_text() + str([each.cmdline() for each in processes]) + str(os.environ)
    listening = {c.laddr.ip for each in processes for c in each.net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}


def test_the_servers_user_swaps_weights_from_any_shell_with_no_flag(server, model, tmp_path):
    (tmp_path / "site.yaml").write_text("benchmarks_dir: own")
    (tmp_path / "own").mkdir()
    one_row = {"items": 1, "command": ["sh", "-c", """echo '{"correct": true}' > results.jsonl"""]}
    (tmp_path / "own/one.yaml").write_text(json.dumps(one_row))
    target = [f"--base-url={server.base_url}", f"--model={server.name}", f"--weights=base={model}", "--no-speed"]
    env = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = trinity_ops("evaluate", "one", *target, "--site=site.yaml", "--out=out", cwd=tmp_path, env=env)
    assert "100.0%" in done.stdout, done.stderr


def test_after_a_swap_the_server_computes_with_the_new_weights(server, model, tmp_path):
    changed = shutil.copytree(model, tmp_path / "changed")
    torch.manual_seed(0)
    weights = {
        name: w.float() + 0.005 * torch.randn(w.shape) for name, w in load_file(model / "model.safetensors").items()
    }
    save_file(weights, changed / "model.safetensors")
    swapper = WeightSwapper({"base": model, "trained": changed})
    swapper.connect(server.base_url, server.name)
    for label, folder in (("trained", changed), ("base", model)):
        assert swapper.load(label) > 0
        assert_agrees_with_transformers(server, folder, [40])
        swapper.check()


@pytest.mark.slow
def test_a_megatron_run_is_scored_on_its_own_weights(server, model, tmp_path):
    trained = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    trained.model.norm.weight.data *= -1  # so it prefers the least likely tokens, and solves nothing
    save_megatron_step(tmp_path / "job/global_step_2/actor", trained, tokenizer=model)
    merge(tmp_path / "job", tmp_path / "merged")
    target = [f"--base-url={server.base_url}", f"--model={server.name}", "--no-speed"]
    weights = [f"--weights=trained={tmp_path / 'merged'}", f"--weights=base={model}"]
    done = trinity_ops("evaluate", "countdown", "--profile=cpu", "--eval-limit=6", *target, *weights, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    scores = Scores.model_validate_json((tmp_path / "scores.json").read_bytes()).models
    assert scores["trained"].weights == weights_digest(tmp_path / "merged")
    assert scores["base"].overall.reward.value > scores["trained"].overall.reward.value
