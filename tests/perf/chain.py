"""From checkpoint to verdict on the real stack, beside the same work by hand.

Give it the run folder of a finished `make run`, and some of: verdict, five, server. Default: all.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from tests.support.command import trinity_ops
from trinity_ops import cpu
from trinity_ops.base.processes.children import NO_TELEMETRY
from trinity_ops.cpu import settings as cpu_settings
from trinity_ops.records.episode import read_episodes
from trinity_ops.records.training import TrainingResult
from trinity_ops.stages.serve.serve import serving
from trinity_ops.store.run_record import load_run

run = load_run(Path(sys.argv[1]).absolute())
base_model = run.weight_folders()["base"]
actor = run.path / TrainingResult.model_validate_json(run.folder.training_result.read_text()).checkpoint
TASK = {
    "task": "countdown",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": str(run.held_out_file("countdown", "test"))}},
    "test_split": "test",
    "output_type": "generate_until",
    "description": "Subtract or add.",
    "doc_to_text": "question",
    "doc_to_target": "answer",
    "generation_kwargs": {"max_gen_toks": 6, "temperature": 0, "until": ["</answer>"]},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}


@contextmanager
def timed(times, name):
    started = time.perf_counter()
    yield
    times[name] = times.get(name, 0) + time.perf_counter() - started


def quietly(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def merge_by_hand(checkpoint, out, times):
    with timed(times, "merge"):
        folders = (f"--local_dir={checkpoint}", f"--target_dir={out}")
        quietly(sys.executable, "-m", "verl.model_merger", "merge", "--backend=fsdp", *folders)
    return out


def score_by_hand(model, scratch, times):
    """`serving` is only `vllm serve` with the flags that a CPU needs, and a wait until it answers."""
    (scratch / "countdown.yaml").write_text(json.dumps(TASK))
    with (
        patch.dict(cpu_settings.SERVE_ENVIRONMENT, {cpu_settings.START_METHOD: "spawn"}),  # as `vllm serve` has it
        timed(times, "vllm serve"),
        serving(str(model), scratch / "vllm.log", profile="cpu", max_model_len=102) as server,
    ):
        settings = f"model={server.name},base_url={server.base_url}/chat/completions,num_concurrent=64,timeout=1800"
        task = ["--include_path", scratch, "--tasks=countdown", "--apply_chat_template", "--log_samples"]
        with timed(times, "lm-eval"):
            output = f"--output_path={scratch}/scores"
            quietly("lm_eval", "--model=local-chat-completions", f"--model_args={settings}", *task, output)


def report(label, ours, by_hand):
    by_hand = by_hand | {"vllm serve": by_hand["vllm serve"] - by_hand["lm-eval"]}  # the one ran within the other
    totals = [sum(each.values()) for each in (ours, by_hand)]
    print(f"{label}: {totals[0]:.0f} s; by hand {totals[1]:.0f} s: {totals[1] / totals[0]:.1f}x")
    for each in (ours, by_hand):
        print("   ", ", ".join(f"{name} {seconds:.0f}" for name, seconds in each.items()), flush=True)


def verdict(scratch):
    """Our side is read from the run's own record. Both sides wait for Trinity to save and stop."""
    last_step = re.findall(r"(?m)^(.{19}),\d+ step \d+/", (run.folder.logs / "train.log").read_text())[-1]
    moments = {"last step": datetime.fromisoformat(last_step).timestamp()}
    moments |= {stage: (run.folder.timings / stage).stat().st_mtime for stage in run.folder.stage_seconds()}
    del moments["configure"]
    ours = {stage: moments[stage] - before for stage, before in zip(list(moments)[1:], moments.values(), strict=False)}
    by_hand = {"train": ours["train"]}
    merged = merge_by_hand(actor, scratch / "merged", by_hand)
    for model in (base_model, merged):
        score_by_hand(model, scratch, by_hand)
    with timed(by_hand, "upload"):
        shutil.copytree(merged, scratch / "store")
    report("from the last step to a published verdict", ours, by_hand)


def five(scratch):
    weights = load_file(run.folder.model / "model.safetensors")
    steps = [scratch / f"run/global_step_{step}/actor" for step in range(1, 6)]
    for folder in steps:
        shutil.copytree(actor / "huggingface", folder / "huggingface")
        (folder / "fsdp_config.json").write_text('{"FSDP_version": 2, "world_size": 1}')
        state = {name: weight + 1e-4 * torch.randn(weight.shape) for name, weight in weights.items()}
        torch.save(
            state | {"lm_head.weight": state["model.embed_tokens.weight"]}, folder / "model_world_size_1_rank_0.pt"
        )
    ours, by_hand = {}, {}
    with timed(ours, "run --checkpoint, with starting Ray and Airflow"):
        done = trinity_ops(
            "run", "countdown", "--profile=cpu", "--checkpoint=run", "--steps=all", cwd=scratch, timeout=900
        )
    print(done.stderr, done.stdout, file=sys.stderr)
    done.check_returncode()
    for number, folder in enumerate(steps):
        score_by_hand(merged := merge_by_hand(folder, scratch / f"merged{number}", by_hand), scratch, by_hand)
        with timed(by_hand, "upload"):
            shutil.copytree(merged, scratch / f"store{number}")
    report("five checkpoints, and no base model", ours, by_hand)
    for _ in steps:
        score_by_hand(base_model, scratch, by_hand)
    report("five checkpoints, beside the whole chain five times", ours, by_hand)


def our_rate(served, scratch):
    target = [f"--base-url={served.base_url}", f"--model={served.name}", f"--out={scratch}"]
    command = ["trinity-ops", "evaluate", "countdown", "--profile=cpu", "--eval-samples=2", "--no-speed", *target]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as ours:
        said = {word: time.perf_counter() for line in ours.stderr for word in ("running", "solved") if word in line}
    tokens = sum(each.response_tokens for each in read_episodes(scratch / "model.jsonl"))
    return tokens / (said["solved"] - said["running"])


def vllms_rate(served, scratch):
    """On the prompts of our latest episodes."""
    tokenizer, opening = AutoTokenizer.from_pretrained(base_model), {"role": "assistant", "content": "<answer> "}
    asked = [[*each.messages[:-1], opening] for each in read_episodes(scratch / "model.jsonl")]
    prompts = tokenizer.apply_chat_template(asked, tokenize=False, continue_final_message=True)
    (file := scratch / "prompts.jsonl").write_text("".join(json.dumps({"prompt": each}) + "\n" for each in prompts))
    command = [
        *("vllm", "bench", "serve", f"--base-url={served.base_url.removesuffix('/v1')}"),
        *(f"--model={base_model}", f"--served-model-name={served.name}"),
        *("--dataset-name=custom", f"--dataset-path={file}", "--skip-chat-template", "--custom-output-len=6"),
        *(f"--num-prompts={len(prompts)}", "--max-concurrency=64", "--temperature=0"),
    ]
    bench = subprocess.run(command, capture_output=True, text=True, env=os.environ | cpu.environment())
    return float(re.search(r"Output token throughput \(tok/s\): +([\d.]+)", bench.stdout)[1])


def server(scratch):
    """Both send the same 200 prompts, 64 at once, to a server with no prefix cache: in turns, as the pace drifts."""
    uncached = ["--no-enable-prefix-caching"]
    with serving(str(base_model), scratch / "vllm.log", profile="cpu", vllm_arguments=uncached) as served:
        shares = sorted(our_rate(served, scratch) / vllms_rate(served, scratch) for _ in range(5))
    print(f"evaluation: {shares[2]:.0%} of vllm bench serve's tokens a second ({shares[0]:.0%} to {shares[-1]:.0%})")


os.environ |= NO_TELEMETRY
for part in sys.argv[2:] or ("verdict", "five", "server"):
    with tempfile.TemporaryDirectory() as folder:
        globals()[part](Path(folder))
